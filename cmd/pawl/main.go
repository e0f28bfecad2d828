// Pawl sends files, topics and PostgreSQL changes to Kafka, and manages the checkpoints that it keeps.
// Run "pawl help" for its commands.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/cmd/pawl/internal/cdc"
	"github.com/pawl/pawl/cmd/pawl/internal/deadletters"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/cmd/pawl/internal/mirror"
	"github.com/pawl/pawl/cmd/pawl/internal/relay"
	"github.com/pawl/pawl/cmd/pawl/internal/streams"
)

// version is set by -ldflags "-X main.version=v1.2.3".
var version string

func main() {
	os.Exit(exit.Execute(context.Background(), newRootCommand(), os.Args[1:], os.Stdout, os.Stderr))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "pawl",
		Short:   "Send records to Kafka behind checkpoints that never pass an unacknowledged record",
		Version: buildVersion(),
	}
	verify := relay.NewVerifyCommand()
	verify.AddCommand(mirror.NewVerifyCommand(), cdc.NewVerifyCommand())
	root.AddCommand(
		relay.NewCommand(),
		verify,
		mirror.NewCommand(),
		cdc.NewCommand(),
		deadletters.NewCommand(),
		streams.NewCommand(),
	)
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
