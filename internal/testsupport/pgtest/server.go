//go:build unix

package pgtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const startTimeout = time.Minute

// keeper runs the server until it reads the name of a signal, which it sends
// until the server has gone. If its input ends instead, the test process has
// died, and it deletes the folder as well. Arguments: the folder, the command.
const keeper = `dir=$1; shift
"$@" </dev/null &
server=$!
read -r signal || { signal=QUIT; orphaned=yes; }
while kill -s "$signal" "$server" 2>/dev/null; do sleep 0.05; done
[ -z "$orphaned" ] || rm -rf "$dir"`

// Server is a PostgreSQL server that belongs to one test. Its methods are not
// safe for concurrent use.
type Server struct {
	bin, dir, url string
	port          int
	settings      []string
	owner         *syscall.Credential // nil unless we are root, whom PostgreSQL refuses

	keeper *exec.Cmd // nil while the server is stopped
	orders io.WriteCloser
}

// Start runs a new server until the test ends. Each setting is "name=value".
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := launch(settings...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.close()) })
	return s
}

// Stop shuts the server down in good order, cutting its clients off.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	require.NoError(t, s.stop("INT"))
}

// Crash ends the server at once. What it had not written out is lost, and the
// next start recovers from the write-ahead log.
func (s *Server) Crash(t testing.TB) {
	t.Helper()
	require.NoError(t, s.stop("QUIT"))
}

// Restart brings the server back on the same port, after stopping it if it is
// running, and returns when it accepts connections.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t)
	require.NoError(t, s.start())
}

func launch(settings ...string) (_ *Server, err error) {
	s := &Server{settings: settings}
	if s.bin, err = findPrograms(); err != nil {
		return nil, err
	}
	if s.owner, err = unprivileged(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "pawl-postgres-"); err != nil {
		return nil, err
	}
	password := rand.Text()
	if err = s.initialize(password); err == nil {
		s.port, err = freePort()
	}
	if err == nil {
		err = s.start()
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	s.url = fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=disable", password, s.port)
	return s, nil
}

func (s *Server) initialize(password string) error {
	passwordFile := filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	if s.owner != nil {
		uid, gid := int(s.owner.Uid), int(s.owner.Gid)
		if err := errors.Join(os.Chown(s.dir, uid, gid), os.Chown(passwordFile, uid, gid)); err != nil {
			return err
		}
	}
	out, err := s.command(filepath.Join(s.bin, "initdb"), "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	// In a group of its own, the keeper survives a Ctrl-C, and cleans up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner, Setpgid: true}
	return cmd
}

func (s *Server) start() error {
	args := []string{"-c", keeper, "keeper", s.dir, filepath.Join(s.bin, "postgres"), "-D", "data", "-p", strconv.Itoa(s.port)}
	for _, setting := range append([]string{"listen_addresses=127.0.0.1", "unix_socket_directories=", "shared_buffers=32MB"}, s.settings...) {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command("/bin/sh", args...)
	cmd.Stdout, cmd.Stderr = log, log
	if s.orders, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.keeper = cmd

	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		text, err := os.ReadFile(log.Name())
		switch {
		case err != nil:
			return err
		case bytes.Contains(text, []byte("database system is ready to accept")):
			return nil
		case bytes.Contains(text, []byte("database system is shut down")), time.Now().After(deadline):
			return fmt.Errorf("PostgreSQL did not start:\n%s", text)
		}
	}
}

func (s *Server) stop(signal string) error {
	if s.keeper == nil {
		return nil
	}
	_, err := fmt.Fprintln(s.orders, signal)
	err = errors.Join(err, s.keeper.Wait())
	s.keeper = nil
	return err
}

func (s *Server) close() error {
	return errors.Join(s.stop("QUIT"), os.RemoveAll(s.dir))
}

// findPrograms returns the folder that holds initdb and postgres.
func findPrograms() (string, error) {
	if dir := os.Getenv("PAWL_POSTGRES_BIN"); dir != "" {
		return dir, nil
	}
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path) // the other programs lie beside the real one
		return filepath.Dir(path), err
	}
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin/initdb", "/opt/homebrew/opt/postgresql*/bin/initdb"} {
		if paths, _ := filepath.Glob(pattern); len(paths) > 0 {
			return filepath.Dir(paths[len(paths)-1]), nil
		}
	}
	return "", errors.New("no initdb found: install PostgreSQL (Debian: apt-get install postgresql), or set PAWL_POSTGRES_BIN to its bin folder")
}

func unprivileged() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
		}
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// freePort looks below the range of ephemeral ports, so that no outgoing
// connection takes the port while the server is down.
func freePort() (port int, err error) {
	for range 100 {
		port = 20000 + mathrand.IntN(10000)
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, err
}
