package connector

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// TopicSettings say how a topic is created. -1 is the cluster's default.
type TopicSettings struct {
	Partitions int32
	Replicas   int16
	Configs    map[string]string
}

func readCreation(s section) func(topic string) TopicSettings {
	s.ignore("enable") // which only a worker's file can set
	if len(s.keys()) == 0 {
		return nil
	}
	type group struct {
		TopicSettings
		included, excluded func(string) bool
	}
	var groups []group
	standard := readTopicSettings(s.in("default."), TopicSettings{-1, -1, map[string]string{}})
	for _, name := range slices.DeleteFunc(s.list("groups", ""), func(name string) bool { return name == "default" }) {
		g := s.in(name + ".")
		included, excluded := g.matcher("include", false, g.list("include", "")...), g.matcher("exclude", false, g.list("exclude", "")...)
		groups = append(groups, group{readTopicSettings(g, standard), included, excluded})
	}
	return func(topic string) TopicSettings {
		for _, g := range groups {
			if g.included(topic) && !g.excluded(topic) {
				return g.TopicSettings
			}
		}
		return standard
	}
}

func readTopicSettings(s section, standard TopicSettings) TopicSettings {
	number := func(key string, bits int) int64 {
		n, err := strconv.ParseInt(s.text(key, "0"), 10, bits)
		if err != nil || n < -1 || n == 0 && s.has(key) {
			s.refuse(key, "it must be a positive number, or -1")
		}
		return n
	}
	settings := TopicSettings{
		cmp.Or(int32(number("partitions", 32)), standard.Partitions), cmp.Or(int16(number("replication.factor", 16)), standard.Replicas), maps.Clone(standard.Configs),
	}
	s.ignore("include|exclude") // of the default group
	for _, key := range s.keys() {
		settings.Configs[key] = s.text(key, "")
	}
	return settings
}
