package connector

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

var (
	repetition = regexp.MustCompile(`^\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\}`) // Go takes {01} for text
	// sameGroups are the groups and flags that Java and Go agree on.
	sameGroups = regexp.MustCompile(`^\(\?(:|<[A-Za-z][A-Za-z0-9]*>|s?i?s?(-s?i?s?)?[:)])`)
	sameEscape = regexp.MustCompile(`^\\([dDwWtnrfAz]|x[0-9A-Fa-f]{2}|[[:punct:] ])`)
)

// translate returns a Java pattern as Go must be given it, or refuses it. It passes only what is
// known to mean the same. With fold, it ignores the case of ASCII letters, and as in Java of no others.
func translate(java string, fold bool) (string, error) {
	var out strings.Builder
	inClass, folding := false, fold || strings.Contains(java, "(?i") || strings.Contains(java, "(?si")
	for rest := java; rest != ""; {
		r := []rune(rest)[0]
		token, text := string(r), ""
		switch {
		case strings.HasPrefix(rest, `\Q`) && !inClass:
			literal, after, _ := strings.Cut(rest[2:], `\E`)
			rest = regexp.QuoteMeta(literal) + after
			continue
		case strings.HasPrefix(rest, `\s`):
			token, text = `\s`, map[bool]string{true: `\x0B\s`, false: `[\s\x0B]`}[inClass] // in this order, since a hyphen may follow
		case strings.HasPrefix(rest, `\S`) && !inClass:
			token, text = `\S`, `[^\s\x0B]`
		case r == '\\':
			token = sameEscape.FindString(rest)
		case r > unicode.MaxASCII && folding && unicode.SimpleFold(r) != r:
			if text = "(?-i:" + token + ")"; inClass {
				token = ""
			}
		case inClass && (r == '[' || strings.HasPrefix(rest, "&&")):
			token = ""
		case inClass:
			inClass = r != ']'
		case r == '[':
			if inClass = true; strings.HasPrefix(rest, "[]") || strings.HasPrefix(rest, "[^]") {
				token = ""
			}
		case r == '{':
			token = repetition.FindString(rest)
		case strings.HasPrefix(rest, "(?"):
			token = sameGroups.FindString(rest)
		}
		if token == "" {
			return "", fmt.Errorf("Go would not read %.4q in the pattern %q as Java does", rest, java) //nolint:staticcheck // a name
		}
		if rest = rest[len(token):]; text == "" {
			text = token
		}
		out.WriteString(text)
	}
	if _, err := regexp.Compile(out.String()); err != nil {
		return "", fmt.Errorf("Go cannot read the pattern %q: %w", java, err) //nolint:staticcheck // a name
	}
	if fold {
		return "(?i:" + out.String() + ")", nil
	}
	return "(?:" + out.String() + ")", nil
}

// matcher returns the test for whether any of the patterns matches all of a name.
func (s section) matcher(key string, fold bool, patterns ...string) func(string) bool {
	for i, java := range patterns {
		var err error
		if patterns[i], err = translate(java, fold); err != nil {
			s.refuse(key, "%v", err)
		}
	}
	return regexp.MustCompile("^(?:" + strings.Join(patterns, "|") + ")$").MatchString
}

var listedPattern = regexp.MustCompile(`(?s)(\\.|[^,])+`)

// patterns reads one of Debezium's lists, in which \, is a pattern's own comma. It returns nil for an empty one.
func (s section) patterns(key string) func(string) bool {
	var patterns []string
	for _, item := range listedPattern.FindAllString(s.text(key, ""), -1) {
		if item = strings.TrimSpace(item); item != "" {
			patterns = append(patterns, strings.ReplaceAll(item, `\,`, ","))
		}
	}
	if len(patterns) > 0 {
		return s.matcher(key, true, patterns...)
	}
	if strings.TrimSpace(s.values[s.prefix+key]) != "" {
		s.refuse(key, "it has only commas or empty variables; give it a pattern, or remove it")
	}
	return nil
}

// lists are NAME.include.list and NAME.exclude.list. Each is nil if it is missing.
type lists struct{ included, excluded func(string) bool }

func (l lists) admit(name string, isIncluded bool) bool {
	return (isIncluded || l.included == nil || l.included(name)) && (l.excluded == nil || !l.excluded(name))
}

func (s section) lists(name string) lists {
	for old, now := range map[string]string{".whitelist": ".include.list", ".blacklist": ".exclude.list"} {
		if s.has(name + old) {
			s.refuse(name+old, "Debezium 1 filters by it and later ones do not; rename it to %s, or remove it", name+now)
		}
	}
	l := lists{s.patterns(name + ".include.list"), s.patterns(name + ".exclude.list")}
	if l.included != nil && l.excluded != nil {
		s.refuse(name+".exclude.list", "it cannot go with %s.include.list", name)
	}
	return l
}

// rename reads a pattern and its replacement. An empty standard means that the key is required.
func (s section) rename(patternKey, standardPattern, replacementKey, standardReplacement string) (rn pgformat.Rename) {
	java, replacement := s.text(patternKey, standardPattern), s.text(replacementKey, standardReplacement)
	for key, value := range map[string]string{patternKey: java, replacementKey: replacement} {
		if value == "" {
			s.refuse(key, "it is required")
		}
	}
	pattern, err := translate(java, false)
	if err != nil {
		s.refuse(patternKey, "%v", err)
		return rn
	}
	rn.Pattern = regexp.MustCompile(pattern)
	if rn.Template, err = template(replacement, rn.Pattern); err != nil {
		s.refuse(replacementKey, "%v", err)
	}
	return rn
}

var replacementPart = regexp.MustCompile(`(?s)\\.?|\$(\d+|\{\w*\})?`)

// template returns Java's replacement as Go's. In Java $1_x is group 1 and "_x", and so is $10 with "0" unless there are ten groups.
func template(java string, pattern *regexp.Regexp) (_ string, err error) {
	return replacementPart.ReplaceAllStringFunc(java, func(part string) string {
		switch name := part[1:]; {
		case name == "":
		case part[0] == '\\':
			return strings.ReplaceAll(name, "$", "$$")
		case name[0] == '{' && pattern.SubexpIndex(strings.Trim(name, "{}")) > 0:
			return part
		default:
			for digits := len(name); digits > 0; digits-- {
				if group, err := strconv.Atoi(name[:digits]); err == nil && group <= pattern.NumSubexp() {
					return fmt.Sprintf("${%d}%s", group, name[digits:])
				}
			}
		}
		err = errors.New(part + " is no group of the pattern")
		return ""
	}), err
}
