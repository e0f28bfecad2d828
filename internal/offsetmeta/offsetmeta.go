// Package offsetmeta is the format of the metadata that pawl commits with a consumer group's offsets.
package offsetmeta

import "encoding/json"

// Format is the version that this release writes, and the newest that it understands.
const Format = 1

// Binding says which topic an offset belongs to, and where the records below it were sent:
//
//	{"pawl":1,"topic_id":"q1Sh-9_ISia_zwGINzRvyQ","destination":"kafka:west/orders"}
//
// The zero Binding stands for any other metadata, or none.
type Binding struct {
	Format      int    `json:"pawl"`
	TopicID     string `json:"topic_id,omitempty"` // empty if the brokers report none
	Destination string `json:"destination,omitempty"`
	// FirstTopics is a digest of the topics and partitions with which a group began at the newest record.
	// It is noted only until they all have offsets, or until they change.
	FirstTopics string `json:"first_topics,omitempty"`
	// Senders is the note of pipeline.Output.FenceSenders.
	Senders string `json:"senders,omitempty"`
}

// Parse returns the binding in an offset's metadata. Of a newer format, only the number is reliable.
func Parse(metadata string) Binding {
	var b Binding
	if err := json.Unmarshal([]byte(metadata), &b); b.Format <= 0 || err != nil && b.Format == Format {
		return Binding{}
	}
	return b
}

// String returns the metadata to commit.
func (b Binding) String() string {
	if b == (Binding{}) {
		return ""
	}
	text, _ := json.Marshal(b) // it has only numbers and strings
	return string(text)
}

// SameTopic reports whether two topic ids may be of one topic. An empty id matches any.
func SameTopic(a, b string) bool { return a == "" || b == "" || a == b }
