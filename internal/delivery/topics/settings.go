// Package topics knows the settings of the topics that a sender writes to.
package topics

import (
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
)

// The settings that a Describer asks for.
const (
	maxMessageBytes = "max.message.bytes"
	cleanupPolicy   = "cleanup.policy"
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
)

// Advice says how to mend a weak topic.
const Advice = "give the topic 3 replicas, min.insync.replicas=2 and unclean.leader.election.enable=false"

// ConfigNames returns the names of the settings that matter to a sender.
func ConfigNames() []string {
	return []string{maxMessageBytes, cleanupPolicy, minInSync, uncleanElection}
}

// Description is what the brokers say about a topic.
type Description struct {
	// Replicas is the fewest that any partition has.
	Replicas int
	Configs  map[string]string
	// Err is the brokers' reason for having no Configs.
	Err error
}

// Settings is what is known of a topic. A zero field is unknown.
type Settings struct {
	MaxMessageBytes int
	Compacted       bool
	// Weakness says how an acknowledged record could be lost.
	Weakness string
	// Read is set once a lookup has succeeded.
	Read bool
	// Err is the failure of the last lookup. The other fields are then mostly from earlier ones.
	Err error
	// Missing is set once the brokers have said for long enough that there is no such topic.
	Missing error

	at time.Time // of the lookup
}

// Denied reports whether the brokers will not show the settings to this user.
func (s *Settings) Denied() bool {
	return s.Err != nil && classify.Classify(s.Err).Disposition == classify.Fatal
}

func (s *Settings) unknownTopic() bool {
	code, _ := classify.Classify(s.Err).KafkaCode()
	return sarama.KError(code) == sarama.ErrUnknownTopicOrPartition
}

func parse(d Description) Settings {
	s := Settings{Read: d.Err == nil, Err: d.Err, Compacted: strings.Contains(d.Configs[cleanupPolicy], "compact")}
	if n, err := strconv.ParseInt(d.Configs[maxMessageBytes], 10, 32); err == nil && n > 0 {
		s.MaxMessageBytes = int(n)
	}
	var weak []string
	switch {
	case d.Replicas == 1:
		s.Weakness = "it has one replica" // the other two settings then make no difference
		return s
	case d.Configs[minInSync] == "1":
		weak = append(weak, minInSync+" is 1")
	}
	if d.Configs[uncleanElection] == "true" {
		weak = append(weak, uncleanElection+" is true")
	}
	s.Weakness = strings.Join(weak, " and ")
	return s
}
