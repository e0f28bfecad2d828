// Package logs has the command's log flags, and puts the library's messages in the command's terms.
package logs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

const formatFlag, levelFlag = "log-format", "log-level"

var levels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// Register gives the flags to root and all its subcommands.
func Register(root *cobra.Command) {
	root.PersistentFlags().Var(&choice{"text", []string{"text", "json"}}, formatFlag, "`FORMAT` of the log on standard error: text or json")
	root.PersistentFlags().Var(&choice{"info", []string{"debug", "info", "warn", "error"}}, levelFlag, "lowest `LEVEL` to log: debug, info, warn or error")
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if value = strings.ToLower(value); !slices.Contains(c.allowed, value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

func flagValue(cmd *cobra.Command, name string) string {
	if flag := cmd.Flag(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

// IsJSON reports whether every line on standard error must be JSON.
func IsJSON(cmd *cobra.Command) bool { return flagValue(cmd, formatFlag) == "json" }

// New returns the logger that cmd's flags ask for.
func New(cmd *cobra.Command, w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: levels[flagValue(cmd, levelFlag)], ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Value.Kind() {
		case slog.KindString:
			a.Value = slog.StringValue(NameFlags(a.Value.String()))
		case slog.KindDuration: // JSON would have nanoseconds
			a.Value = slog.StringValue(a.Value.Duration().String())
		default:
		}
		return a
	}}
	if IsJSON(cmd) {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

var flagNames = strings.NewReplacer(
	"Producer.MaxMessageBytes", "--max-record-bytes",
	"kgo.ProducerBatchMaxBytes", "--max-record-bytes",
	"pass producer.WithoutIdempotence", "give --no-idempotence",
	"producer.WithoutIdempotence", "--no-idempotence",
	"producer.WithDurableTopicsOnly", "--durable-topics-only",
	"WithDurableTopicsOnly", "--durable-topics-only",
	"turn TLS on", "turn TLS on with --tls",
	"turn SASL on", "turn SASL on with --sasl-mechanism",
	"set a dead-letter handler", "give --dead-letter FILE",
	"the dead-letter handler", "the dead-letter file",
)

// NameFlags replaces the Go settings that a message names by the flags that set them.
func NameFlags(message string) string { return flagNames.Replace(message) }

// WithoutFinalFailure returns a logger that leaves out the pipeline's report of a stream that has
// failed for good. It is for a run that ends then, and prints that error itself.
func WithoutFinalFailure(logger *slog.Logger) *slog.Logger {
	return slog.New(withoutFinalFailure{logger.Handler()})
}

type withoutFinalFailure struct{ slog.Handler }

func (h withoutFinalFailure) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == "stream failed for good" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h withoutFinalFailure) WithAttrs(attrs []slog.Attr) slog.Handler {
	return withoutFinalFailure{h.Handler.WithAttrs(attrs)}
}

func (h withoutFinalFailure) WithGroup(name string) slog.Handler {
	return withoutFinalFailure{h.Handler.WithGroup(name)}
}
