package audit_test

import (
	"fmt"
	"log"

	"github.com/pawl/pawl/audit"
)

// A file, where a record is known by its text and a checkpoint is a line number.
func Example() {
	a := audit.New()
	for i, line := range []string{"ant", "bee", "cat", "dog"} {
		if err := a.Sent(audit.Record{ID: []byte(line), Position: int64(i + 1)}); err != nil {
			log.Fatal(err)
		}
	}
	a.Checkpoint(0, 3)
	for offset, value := range []string{"ant", "cat", "cat"} {
		if err := a.Found(audit.Record{ID: []byte(value), Position: int64(offset)}); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(a.Report())
	// Output: sent 4, found 3, lost 1 [0:2], pending 1 [0:4], duplicates 1 [0:3]
}

// A mirrored topic, where each partition has its own committed offset.
func Example_mirror() {
	id := func(partition int32, offset int64) []byte { return fmt.Appendf(nil, "%d/%d", partition, offset) }
	key := []byte("account-7")

	a := audit.New()
	for partition := range int32(2) {
		for offset := range int64(2) {
			r := audit.Record{ID: id(partition, offset), Key: key, Partition: partition, Position: offset + 1}
			if err := a.Sent(r); err != nil {
				log.Fatal(err)
			}
		}
	}
	a.Checkpoint(0, 2) // nothing is committed for partition 1
	for _, offset := range []int64{0, 1, 0, 1} {
		if err := a.Found(audit.Record{ID: id(0, offset), Key: key}); err != nil {
			log.Fatal(err)
		}
	}
	report := a.Report()
	fmt.Println("lost:", report.Lost.Count, "pending:", report.Pending.Examples)
	fmt.Println("replayed keys:", report.Reordered.Count, "with a wrong last value:", report.Stale.Count)
	// Output:
	// lost: 0 pending: [1:1 1:2]
	// replayed keys: 1 with a wrong last value: 0
}
