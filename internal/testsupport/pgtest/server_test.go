//go:build e2e && unix

package pgtest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestServerDoesNotOutliveAKilledTest(t *testing.T) {
	const victimVariable = "PAWL_TEST_PGTEST_VICTIM"
	if os.Getenv(victimVariable) != "" {
		s := Start(t)
		fmt.Printf("%q %d\n", s.dir, s.port)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	victim := exec.CommandContext(t.Context(), self, "-test.run="+t.Name())
	victim.Env = append(os.Environ(), victimVariable+"=1")
	_, err = victim.StdinPipe()
	require.NoError(t, err)
	stdout, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	var dir string
	var port int
	_, err = fmt.Fscanf(bufio.NewReader(stdout), "%q %d\n", &dir, &port)
	require.NoError(t, err)
	require.DirExists(t, dir)

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	require.Eventually(t, func() bool { _, err := os.Stat(dir); return os.IsNotExist(err) }, time.Minute, 10*time.Millisecond)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", port))
	require.NoError(t, err, "the server still holds its port")
	require.NoError(t, listener.Close())
}
