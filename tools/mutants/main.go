// Mutants plants bugs that "make mutation" cannot make, since that only changes operators. It
// breaks one line of the product at a time, through the compiler's overlay, and requires a named
// test to fail. Run it from the module's root; the files themselves are never changed. With an
// argument, it tries only the mutants whose names contain it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) > 1 {
		mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !strings.Contains(m.name, os.Args[1]) })
	}
	survivors := 0
	for _, m := range mutants {
		killer, err := m.try()
		if err != nil {
			survivors++
			fmt.Printf("NOT CAUGHT  %s: %v\n", m.name, err)
			continue
		}
		fmt.Printf("caught      %s: %s\n", m.name, killer)
	}
	if survivors > 0 {
		log.Fatalf("%d of %d mutants were not caught", survivors, len(mutants))
	}
	fmt.Printf("all %d mutants were caught\n", len(mutants))
}

// A test that hangs, or a mutant that does not compile, does not count.
var failedTest = regexp.MustCompile(`--- FAIL: (\S+)`)

// try returns the name of the test that caught m.
func (m mutant) try() (string, error) {
	dir, err := os.MkdirTemp("", "pawl-mutant-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	overlay, err := m.writeOverlay(dir)
	if err != nil {
		return "", err
	}
	args := []string{"test", "-overlay", overlay, "-vet=off", "-failfast", "-timeout=2m", "-run", m.tests}
	out, err := exec.Command("go", append(args, strings.Fields(m.pkg)...)...).CombinedOutput()
	if err == nil {
		return "", errors.New("the tests passed")
	}
	if match := failedTest.FindSubmatch(out); match != nil {
		return string(match[1]), nil
	}
	return "", fmt.Errorf("no test failed by name:\n%.2000s", out)
}

func (m mutant) writeOverlay(dir string) (string, error) {
	source, err := os.ReadFile(m.file)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), m.old); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once", m.file, m.old, n)
	}
	broken, overlay := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json")
	config, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{m.file: broken}})
	return overlay, errors.Join(err,
		os.WriteFile(broken, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600),
		os.WriteFile(overlay, config, 0o600))
}
