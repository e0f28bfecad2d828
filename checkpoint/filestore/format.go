package filestore

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/pawl/pawl/internal/positions/registry"
)

// A file is one header line and then the value:
//
//	pawl-checkpoint FORMAT KEY VERSION LENGTH CHECKSUM
//
// CHECKSUM is the CRC-32C of the header up to it, followed by the value.
// Later formats will keep the first two words.
const (
	magic          = "pawl-checkpoint"
	fileFormat     = 1
	headerWords    = 6
	maxHeaderBytes = 256
	maxFileBytes   = maxHeaderBytes + registry.MaxValueBytes
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func header(key, version string, value []byte) []byte {
	line := fmt.Appendf(nil, "%s %d %s %s %d ", magic, fileFormat, key, version, len(value))
	sum := crc32.Update(crc32.Checksum(line, castagnoli), castagnoli, value)
	return fmt.Appendf(line, "%08x\n", sum)
}

func encode(key, version string, value []byte) []byte {
	return append(header(key, version, value), value...)
}

// decode accepts exactly what encode writes for key. Its errors complete a
// sentence whose subject is the file.
func decode(key string, data []byte) (value []byte, version string, err error) {
	if len(data) == 0 {
		return nil, "", damaged("it is empty")
	}
	line, _, complete := bytes.Cut(data[:min(len(data), maxHeaderBytes)], []byte("\n"))
	words := strings.Split(string(line), " ")
	if len(words) < 2 || words[0] != magic {
		return nil, "", damaged("it does not start like a checkpoint")
	}
	if format, err := strconv.Atoi(words[1]); err == nil && format > fileFormat {
		return nil, "", fmt.Errorf("has file format %d, and this pawl reads only %d: upgrade pawl", format, fileFormat)
	}
	if !complete || len(words) != headerWords || words[3] == "" {
		return nil, "", damaged("its header is malformed")
	}
	owner, version, length := words[2], words[3], words[4]
	head, value := data[:len(line)+1], data[len(line)+1:]
	switch {
	case length != strconv.Itoa(len(value)) || len(value) > registry.MaxValueBytes:
		return nil, "", damaged("its length is wrong")
	case !bytes.Equal(head, header(owner, version, value)):
		return nil, "", damaged("its checksum is wrong")
	case owner != key:
		return nil, "", damaged(fmt.Sprintf("it belongs to stream %q", owner))
	}
	return value, version, nil
}

func damaged(how string) error {
	return fmt.Errorf("is damaged (%s): restore it from a backup", how)
}

// damagedVersion stands for exactly these bytes, so that whoever discards
// them cannot discard a file that was repaired in the meantime.
func damagedVersion(data []byte) string {
	return fmt.Sprintf("damaged %x", sha256.Sum256(data))
}
