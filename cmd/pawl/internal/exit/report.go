package exit

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/internal/fault"
)

// flagHints tell how to follow the library's advice with a flag.
var flagHints = []struct {
	advice     error
	flag, text string
}{
	{fault.ErrNeedsDeadLetters, "dead-letter", "To keep such records in a file and go on, give --dead-letter FILE"},
	{fault.ErrNeedsTLS, "tls", "To turn TLS on, give --tls"},
	{fault.ErrNeedsTLS, "to-tls", "For the brokers of --to-brokers, give --to-tls"},
	{fault.ErrNeedsSASL, "sasl-mechanism", "To turn SASL on, give --sasl-mechanism"},
	{fault.ErrNeedsSASL, "to-sasl-mechanism", "For the brokers of --to-brokers, give --to-sasl-mechanism"},
}

// report prints the error that ends the command.
func report(cmd *cobra.Command, stderr io.Writer, err error, status int) {
	text := err.Error()
	attrs := []any{"exit_status", status}
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		attrs = append(attrs, "code", failure.Code, "verdict", failure.Verdict())
		text = causeFirst(text, failure.Verdict())
	}
	for _, hint := range flagHints {
		if errors.Is(err, hint.advice) && cmd.Flag(hint.flag) != nil {
			text += "\n" + hint.text
		}
	}
	if logs.IsJSON(cmd) {
		logs.New(cmd, stderr).Error("pawl has stopped", append(attrs, "error", text)...)
		return
	}
	fmt.Fprintf(stderr, "pawl: %s\n", text)
	if status == Usage {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
}

var leadingCode = regexp.MustCompile(`(?m)^(` + string(pawl.CodeProduceDataFailed+"|"+pawl.CodeSourceFailed+"|"+pawl.CodeCheckpointFailed) + `): (.*)$`)

// causeFirst moves the code of each failure to the end of its line. If there is only one failure,
// its verdict goes there too, under the names that it has in the log.
func causeFirst(text string, v classify.Verdict) string {
	labels := "$1"
	if len(leadingCode.FindAllStringIndex(text, 2)) == 1 {
		labels += fmt.Sprintf(" verdict.category=%v verdict.disposition=%v verdict.code=%s", v.Category, v.Disposition, v.Code)
	}
	return leadingCode.ReplaceAllString(text, "$2 ["+labels+"]")
}

// suggestFlag adds the flags that are close to a mistyped one.
func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	typed := unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		// Say no more of -topic=value than its name, since the value may be a secret.
		typed, _, _ = strings.Cut(letters, "=")
		err = fmt.Errorf("unknown flag: -%s", typed)
	}
	for _, sub := range cmd.Commands() {
		if cmd.HasParent() && sub.Flags().Lookup(typed) != nil {
			return fmt.Errorf("%w; it is a flag of '%s'", err, sub.CommandPath())
		}
	}
	const mostEdits = 2
	var closest []string
	fewest := mostEdits
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		edits := levenshtein.ComputeDistance(strings.ToLower(typed), flag.Name)
		if strings.HasPrefix(flag.Name, typed) {
			edits = min(edits, mostEdits)
		}
		if edits > fewest || flag.Hidden {
			return
		}
		if edits < fewest {
			fewest, closest = edits, nil
		}
		closest = append(closest, "--"+flag.Name)
	})
	if len(closest) == 0 {
		return err
	}
	return fmt.Errorf("%w; did you mean %s?", err, strings.Join(closest, " or ")) //nolint:staticcheck // it is printed, and wrapped no further
}
