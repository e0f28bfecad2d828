package connect

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
)

// clientProperties is a Kafka client.properties file. Without the flag it is empty.
type clientProperties struct {
	origin string // the flag and the file, for errors
	values map[string]string
	used   map[string]bool // the keys that were asked for
}

func newProperties(origin string, values map[string]string) *clientProperties {
	return &clientProperties{origin: origin, values: values, used: map[string]bool{}}
}

func (s *secretFiles) readProperties() (*clientProperties, error) {
	p := newProperties(s.flags.flag("client-properties")+" "+s.flags.properties, nil)
	if s.flags.properties == "" {
		return p, nil
	}
	text, err := s.readText(s.flags.properties)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.flags.flag("client-properties"), err)
	}
	if p.values, err = ParseProperties(text); err != nil {
		return nil, p.errorf("%w", err)
	}
	if p.get("config.providers") != "" {
		return nil, p.errorf("config.providers is not supported: write the values into the file, or give them as flags")
	}
	return p, p.checkSpelling()
}

// ParseProperties reads the text of a Java properties file.
func ParseProperties(text string) (map[string]string, error) {
	// The last line's end keeps a final backslash from being an error.
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n") + "\n"))
	if err != nil {
		return nil, errors.New(`it is not a properties file (a backslash must be written \\)`) // err may quote a password
	}
	return parsed.Map(), nil
}

// ReadText returns a file of settings, without its byte order mark.
func ReadText(path string) (string, error) {
	return newSecretFiles(nil).readText(path)
}

// ReadTLS reads Kafka's ssl.* settings for a server that is no broker. It also returns the keys that it knows.
func ReadTLS(origin string, values map[string]string) (_ *tls.Config, known map[string]bool, err error) {
	p := newProperties(origin, values)
	config, err := newSecretFiles(nil).readServerTLS(p)
	return config, p.used, err
}

// get returns the value of the first key that is present. Later keys are librdkafka's names.
func (p *clientProperties) get(keys ...string) (value string) {
	for _, key := range keys {
		p.used[key] = true
		value = cmp.Or(value, strings.TrimSpace(p.values[key]))
	}
	return value
}

func (p *clientProperties) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p.origin, fmt.Errorf(format, args...))
}

// refuse fails if the file has one of the keys, which are security settings that pawl cannot honour.
func (p *clientProperties) refuse(keys ...string) error {
	for _, key := range keys {
		if p.get(key) != "" {
			return p.errorf("pawl cannot honour the security setting %s; remove it from a copy of the file if you can do without it", key)
		}
	}
	return nil
}

// overruled lists the settings that would weaken the promise, with their harmless values. Other
// clients may share the file, so these are ignored with a warning.
var overruled = map[string]struct {
	harmless []string
	instead  string
}{
	"acks":               {[]string{"all", "-1"}, "pawl always waits for all in-sync replicas"},
	"enable.idempotence": {[]string{"true"}, "to do without idempotence, give --no-idempotence"},
	"retries":            {[]string{"2147483647"}, "pawl retries until --delivery-timeout"},
	"transactional.id":   {nil, "pawl does not use transactions"},
	"enable.auto.commit": {[]string{"false"}, "pawl commits an offset only after its records are acknowledged"},
	"auto.offset.reset":  {[]string{"none", "earliest"}, "--start and --reset say where to read"},
	"isolation.level":    {[]string{"read_committed"}, "pawl reads only committed records"},
}

var securityKey = regexp.MustCompile(`^(ssl|sasl|security)\.[a-z0-9._]+$`)

// warnings names the settings that matter and have no effect. Call it after everything is read.
func (p *clientProperties) warnings() (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		rule, weakens := overruled[key]
		switch {
		case weakens && !slices.Contains(rule.harmless, strings.ToLower(p.get(key))):
			warnings = append(warnings, fmt.Sprintf("%s: %s is ignored; %s", p.origin, key, rule.instead))
		case securityKey.MatchString(key) && !p.used[key]:
			warnings = append(warnings, fmt.Sprintf("%s: the security setting %s is not used", p.origin, key))
		}
	}
	return warnings
}
