package connect

import "regexp"

// These read a JAAS line from left to right. As in Java, comments count as space, and none is
// needed after a quoted value.
const jaasSpace = `(?:\s|//.*(?:\n|$)|/\*(?s:.*?)\*/)`

var (
	jaasGap    = regexp.MustCompile(`^` + jaasSpace + `*`)
	jaasModule = regexp.MustCompile(`^[\w.$]+` + jaasSpace + `+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(`^([^\s=;"']+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`)
	jaasEnd    = regexp.MustCompile(`^;?` + jaasSpace + `*$`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// jaas returns the options of the login module in sasl.jaas.config.
func (p *clientProperties) jaas() (map[string]string, error) {
	options, text := map[string]string{}, p.get("sasl.jaas.config")
	if text == "" {
		return options, nil
	}
	take := func(part *regexp.Regexp) []string {
		text = text[len(jaasGap.FindString(text)):]
		match := part.FindStringSubmatch(text)
		if match != nil {
			text = text[len(match[0]):]
		}
		return match
	}
	if take(jaasModule) != nil {
		for option := take(jaasOption); option != nil; option = take(jaasOption) {
			value := option[2]
			if value[0] == '"' || value[0] == '\'' {
				value = jaasEscape.ReplaceAllString(value[1:len(value)-1], "$1")
			}
			options[option[1]] = value
		}
		if take(jaasEnd) != nil {
			return options, nil
		}
	}
	return nil, p.errorf(`sasl.jaas.config is not of the form MODULE required name="value" ...; (end a line with a backslash to continue it)`)
}
