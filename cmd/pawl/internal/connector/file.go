package connector

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
)

// file is a set of keys, and what has been found wrong with them. Whatever nobody has asked
// for in the end is refused, so no key can be ignored by mistake. A problem never quotes a
// value, which may be a secret.
type file struct {
	values   map[string]string
	used     map[string]bool
	problems []string
	noEffect []string
}

// section is the keys of a file that start with a prefix.
type section struct {
	*file
	prefix string
}

func newFile(values map[string]string) section {
	return section{file: &file{values: values, used: map[string]bool{}}}
}

func readFile(path string) (section, error) {
	text, err := connect.ReadText(path)
	if err != nil {
		return section{}, err
	}
	var values map[string]string
	switch {
	case !utf8.ValidString(text):
		err = errors.New("it is not UTF-8")
	case strings.HasPrefix(strings.TrimSpace(text), "{"), strings.HasPrefix(strings.TrimSpace(text), "["), strings.HasSuffix(strings.ToLower(path), ".json"):
		values, err = parseJSON([]byte(text))
	default:
		values, err = connect.ParseProperties(text)
	}
	return newFile(values), err
}

func parseJSON(text []byte) (map[string]string, error) {
	var members, config map[string]json.RawMessage
	if err := json.Unmarshal(text, &members); err != nil {
		if e, ok := errors.AsType[*json.SyntaxError](err); ok { // whose text may quote a part of a password
			return nil, fmt.Errorf("it is not valid JSON at line %d; JSON has no comments, and no comma after a last member", 1+bytes.Count(text[:e.Offset], []byte("\n")))
		}
		return nil, errors.New("it must be a JSON object with one connector")
	}
	if json.Unmarshal(members["config"], &config) == nil {
		// These are what Connect takes, or gives, around the settings.
		for _, name := range []string{"config", "tasks", "type", "initial_state"} {
			delete(members, name)
		}
		maps.Copy(members, config)
	}
	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		value := string(members[key])
		switch value[0] {
		case '{', '[':
			return nil, fmt.Errorf("the value of %s must be a string", display(key))
		case 'n':
			continue
		case '"':
			_ = json.Unmarshal(members[key], &value) // it has been read once
		}
		values[key] = value
	}
	return values, nil
}

var saltInKey = regexp.MustCompile(`(?s)\.with\.salt\..*`)

func display(key string) string { return saltInKey.ReplaceAllString(key, ".with.salt.*") }

func (s section) in(prefix string) section { return section{s.file, s.prefix + prefix} }

func (s section) refuse(key, format string, args ...any) {
	s.used[s.prefix+key] = true
	if problem := display(s.prefix+key) + ": " + fmt.Sprintf(format, args...); !slices.Contains(s.problems, problem) {
		s.problems = append(s.problems, problem)
	}
}

func (s section) has(key string) bool {
	_, found := s.values[s.prefix+key]
	return found
}

// keys returns those that nobody has asked for, without the prefix.
func (s section) keys() (keys []string) {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if rest, found := strings.CutPrefix(key, s.prefix); found && !s.used[key] {
			keys = append(keys, rest)
		}
	}
	return keys
}

// ignore notes that the keys which match have no effect.
func (s section) ignore(pattern string) {
	matches := regexp.MustCompile("^(?:" + pattern + ")$").MatchString
	for _, key := range s.keys() {
		if matches(key) {
			s.used[s.prefix+key], s.noEffect = true, append(s.noEffect, display(s.prefix+key))
		}
	}
}

// err refuses the keys that are left.
func (s section) err() error {
	for _, key := range s.keys() {
		s.refuse(key, "pawl does not have this setting")
	}
	if len(s.problems) == 0 {
		return nil
	}
	slices.Sort(s.problems)
	return fmt.Errorf("pawl cannot do as it says:\n  %s", strings.Join(s.problems, "\n  "))
}

var variable = regexp.MustCompile(`\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}`)

// raw returns a value with its variables filled in.
func (s section) raw(key string) string {
	s.used[s.prefix+key] = true
	return variable.ReplaceAllStringFunc(s.values[s.prefix+key], func(match string) string {
		parts := variable.FindStringSubmatch(match)
		value, err := lookUp(parts[1], parts[2], parts[3])
		if err != nil {
			s.refuse(key, "%v", err)
		}
		return value
	})
}

func lookUp(provider, path, name string) (string, error) {
	switch provider {
	case "env":
		if value, found := os.LookupEnv(name); found {
			return value, nil
		}
		return "", fmt.Errorf("the environment variable %s is not set", name)
	case "file":
		text, err := connect.ReadText(path)
		if err != nil {
			return "", err
		}
		values, err := connect.ParseProperties(text)
		if value, found := values[name]; found {
			return value, nil
		}
		return "", fmt.Errorf("%s: %w", path, cmp.Or(err, fmt.Errorf("it has no key %s", name)))
	}
	return "", errors.New("of Connect's variables pawl has only ${env:NAME} and ${file:PATH:KEY}")
}

// text returns a value without the spaces around it, or standard if the key is missing.
func (s section) text(key, standard string) string {
	if !s.has(key) {
		return standard
	}
	return strings.TrimSpace(s.raw(key))
}

// choice returns one of the allowed values. The first is the default.
func (s section) choice(key string, allowed ...string) string {
	value := s.text(key, allowed[0])
	i := slices.IndexFunc(allowed, func(a string) bool { return strings.EqualFold(a, value) })
	if i < 0 {
		s.refuse(key, "pawl has only %s", strings.Join(allowed, ", "))
	}
	return allowed[max(0, i)]
}

// mode is choice for a setting whose default is the empty string in package pgformat.
func (s section) mode(key string, allowed ...string) string {
	if value := s.choice(key, allowed...); value != allowed[0] {
		return value
	}
	return ""
}

func (s section) isTrue(key string) bool  { return s.choice(key, "false", "true") == "true" }
func (s section) isFalse(key string) bool { return s.choice(key, "true", "false") == "false" }

func (s section) list(key, standard string) (items []string) {
	for item := range strings.SplitSeq(s.text(key, standard), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
