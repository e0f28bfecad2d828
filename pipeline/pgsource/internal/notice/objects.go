package notice

import "slices"

// Object is something in the catalog that a value can name. A row holds its OID, and a record has its name,
// so a rename or a drop changes the row's text without the log.
type Object struct {
	OID  uint32
	Name string
}

// Objects sums up the objects that a table's values can name. Only a comparison tells which of them they do name.
type Objects struct {
	Sum    uint32 `json:"sum"`
	Newest uint32 `json:"newest"`
	// InKey says that the key has such a value.
	InKey bool `json:"key,omitempty"`
}

// objects leaves out the columns and the objects that are newer than highest and newest.
func (t *Table) objects(highest int16, newest uint32) (all Objects) {
	for _, c := range t.Columns {
		all.InKey = all.InKey || len(c.Objects) > 0 && slices.Contains(t.Key, c.Name)
		for _, o := range c.Objects {
			if c.Number <= highest && o.OID <= newest {
				all.Sum, all.Newest = sum(all.Sum+o.OID, o.Name), max(all.Newest, o.OID)
			}
		}
	}
	return all
}

// Need returns what the table needs when the objects have changed.
func (o Objects) Need() Need {
	return Need{Compare: true, Sweep: o.InKey, Why: "an object that its values may name has been renamed or dropped"}
}
