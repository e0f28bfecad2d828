// Package logs has the command's log flags.
package logs

import (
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
		if a.Value.Kind() == slog.KindDuration { // JSON would have nanoseconds
			a.Value = slog.StringValue(a.Value.Duration().String())
		}
		return a
	}}
	if IsJSON(cmd) {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
