//go:build e2e && unix

package kafka

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// The test runs itself again as a process that starts a broker, freezes it and
// is then killed, with no chance to clean up.
func TestBrokersDoNotOutliveAKilledTest(t *testing.T) {
	const childVariable = "PAWL_TEST_DOOMED_CHILD"
	ctx := testContext(t)
	if os.Getenv(childVariable) != "" {
		c, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1})
		require.NoError(t, err)
		require.NoError(t, c.Freeze(0))
		fmt.Println(c.Addrs(kafkatest.Plaintext)[0])
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	tmp := t.TempDir()
	child := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1", "TMPDIR="+tmp)
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	defer func() { _ = stdin.Close() }()
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	output := bufio.NewReader(stdout)
	line, _, _ := output.ReadLine()
	addr := string(line)
	listening := func() bool {
		conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", addr)
		if err == nil {
			_ = conn.Close()
		}
		return !errors.Is(err, syscall.ECONNREFUSED)
	}
	if _, err := netip.ParseAddrPort(addr); err != nil {
		rest, _ := io.ReadAll(output)
		require.FailNow(t, "the child started no broker", "%v\n%s\n%s", child.Wait(), addr, rest)
	}
	assert.True(t, listening())

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.Eventually(t, func() bool {
		left, err := os.ReadDir(tmp)
		return err == nil && len(left) == 0 && !listening()
	}, patience, 100*time.Millisecond)
}
