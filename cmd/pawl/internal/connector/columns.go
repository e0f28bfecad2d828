package connector

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

var hashes = map[string]func() hash.Hash{
	"MD5": md5.New, "SHA-1": sha1.New, "SHA1": sha1.New, "SHA-224": sha256.New224, "SHA-256": sha256.New, "SHA256": sha256.New,
	"SHA-384": sha512.New384, "SHA-512": sha512.New, "SHA512": sha512.New,
	"SHA3-256": func() hash.Hash { return sha3.New256() }, "SHA3-512": func() hash.Hash { return sha3.New512() },
}

// maskKeys are in the order in which Debezium tries them on a column.
var maskKeys = []*regexp.Regexp{
	regexp.MustCompile(`^column\.(truncate)\.to\.(\d{1,9})\.chars$`),
	regexp.MustCompile(`^column\.(mask)\.with\.(\d{1,6})\.chars$`),
	regexp.MustCompile(`^column\.mask\.(hash)\.([^.]+)\.with\.salt\.(.+)$`),
	regexp.MustCompile(`^column\.mask\.(hash\.v2)\.([^.]+)\.with\.salt\.(.+)$`),
}

func (c *Connector) readMasks(s section) (masks []pgformat.Mask) {
	var hidden []func(string) bool
	for _, form := range maskKeys {
		for _, key := range s.keys() {
			parts := form.FindStringSubmatch(key)
			if parts == nil {
				continue
			}
			columns := s.patterns(key)
			if columns != nil && parts[1] != "truncate" {
				hidden = append(hidden, columns)
			}
			length, _ := strconv.Atoi(parts[2]) // or it is a hash's name
			switch newHash := hashes[strings.ToUpper(parts[2])]; {
			case columns == nil:
			case parts[1] == "truncate":
				masks = append(masks, pgformat.Truncated(length, ofColumns(columns)))
			case parts[1] == "mask":
				masks = append(masks, pgformat.Stars(length, ofColumns(columns)))
			case newHash == nil:
				s.refuse(key, "pawl has the hashes MD5, SHA-1, SHA-224, SHA-256, SHA-384, SHA-512, SHA3-256 and SHA3-512")
			default:
				masks = append(masks, pgformat.Hashed(newHash, parts[3], parts[1] == "hash", ofColumns(columns)))
			}
		}
	}
	if hidden != nil {
		c.Options = append(c.Options, pgsource.WithMaskedColumns(ofColumns(func(name string) bool {
			return slices.ContainsFunc(hidden, func(matches func(string) bool) bool { return matches(name) })
		})))
	}
	return masks
}

// readKeyColumns reads entries of the form TABLE:COLUMN,COLUMN. Debezium matches TABLE.COLUMN as one pattern.
func readKeyColumns(s section) func(*pgsource.Table) ([]int, error) {
	const key = "message.key.columns"
	var rules []func(string) bool
	for entry := range strings.SplitSeq(s.text(key, ""), ";") {
		table, columns, found := strings.Cut(strings.TrimSpace(entry), ":")
		if !found && table != "" {
			s.refuse(key, "it takes TABLE:COLUMN,COLUMN;TABLE:COLUMN")
		}
		for column := range strings.SplitSeq(columns, ",") {
			if found {
				rules = append(rules, s.matcher(key, true, table+"."+strings.TrimSpace(column)))
			}
		}
	}
	return func(t *pgsource.Table) (chosen []int, _ error) {
		for _, rule := range rules {
			matches := func(column string) bool { return rule(tableID(t.TableName) + "." + column) }
			if i := slices.IndexFunc(t.Excluded, matches); i >= 0 {
				return nil, fmt.Errorf("%s has the column %s, which is left out", key, t.Excluded[i])
			}
			for i, c := range t.Columns {
				if matches(c.Name) && !slices.Contains(chosen, i) {
					chosen = append(chosen, i)
				}
			}
		}
		if chosen == nil {
			return pgformat.DebeziumKey(t)
		}
		return chosen, nil
	}
}
