//go:build e2e && unix

package manual

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// endless matches the commands that run until they get a signal.
var endless = regexp.MustCompile(`--follow|^pawl (mirror|cdc) --`)

func TestCommands(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", bin, root+"/cmd/pawl").CombinedOutput()
	require.NoError(t, err, "%s", output)
	help := readHelp(t, filepath.Join(bin, "pawl"))

	for _, p := range readPages(t) {
		t.Run(p.path, func(t *testing.T) {
			t.Parallel()
			checkFlags(t, p, help)
			var commands []command
			for _, b := range p.blocks {
				for _, c := range b.commands() {
					if !b.untested && !c.isForMaintainers() {
						commands = append(commands, c)
					}
				}
			}
			if len(commands) > 0 {
				s := newShell(t, bin, readFile(t, p.path))
				for _, c := range commands {
					s.run(c)
				}
			}
		})
	}
}

// readHelp returns the help of a command and of all beneath it, by names such as "pawl cdc drop".
func readHelp(t *testing.T, program string, words ...string) map[string]string {
	text, err := exec.CommandContext(t.Context(), program, append([]string{"help"}, words...)...).Output()
	require.NoError(t, err)
	help := map[string]string{strings.Join(append([]string{"pawl"}, words...), " "): string(text)}
	_, list, _ := strings.Cut(string(text), "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		for name, text := range readHelp(t, program, append(words, strings.Fields(line)[0])...) {
			help[name] = text
		}
	}
	return help
}

// checkFlags requires each flag in a call of pawl to be that subcommand's, and each that the
// prose quotes alone to be some subcommand's.
func checkFlags(t *testing.T, p page, help map[string]string) {
	var all string
	for _, text := range help {
		all += text
	}
	check := func(text, arguments string) {
		for _, flag := range matches(`(--[a-z-]*[a-z])`, arguments) {
			assertHas(t, text, " "+flag[0]+" ", "%s is unknown in %q", flag[0], arguments)
		}
	}
	for _, quoted := range matches("`(--[^`*]*)`", p.prose) {
		check(all, quoted[0])
	}
	calls := matches("`(pawl [^`]*)`", p.prose)
	for _, b := range p.blocks {
		// A Kubernetes manifest has the call as a list, and a shell or a unit file on continued lines.
		text := strings.NewReplacer("\\\n", " ", ",\n", " ", ", ", " ").Replace(b.text)
		calls = append(calls, matches(`(?m)(?:^|\$ |[/\[])(pawl .*)`, text)...)
	}
	for _, call := range calls {
		words := strings.Fields(call[0])
		name := strings.Join(words[:min(3, len(words))], " ")
		if help[name] == "" {
			name = strings.Join(words[:2], " ")
		}
		if assert.NotEmpty(t, help[name], "there is no subcommand for %q", call[0]) {
			check(help[name], call[0])
		}
	}
}

// shell runs one page's commands in order, in a folder and against servers of its own.
type shell struct {
	t        *testing.T
	dir      string
	env      []string
	clusters []*kafka
}

func newShell(t *testing.T, bin, page string) *shell {
	s := &shell{t: t, dir: t.TempDir(), clusters: []*kafka{newKafka(t), newKafka(t)}}
	s.clusters[0].produce("orders", "one")
	s.clusters[0].produce("shop.public.orders", "one")
	s.write("examples/orders.jsonl", readFile(t, "examples/orders.jsonl"))
	s.write("logs/app.log", "one\n"+strings.Repeat("x", 2000)+"\n")
	s.env = []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"),
		"BROKERS=" + s.clusters[0].brokers[0],
		"OTHER_BROKERS=" + s.clusters[1].brokers[0],
	}
	if strings.Contains(page, "$DATABASE_URL") {
		url, _ := newShop(t)
		s.env = append(s.env, "DATABASE_URL="+url)
		config, err := pgx.ParseConfig(url)
		require.NoError(t, err)
		s.write("shop.json", fmt.Sprintf(`{"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
			"database.hostname": %q, "database.port": "%d", "database.user": %q, "database.password": %q, "database.dbname": %q,
			"topic.prefix": "shop", "table.include.list": "public.orders",
			"key.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter": "org.apache.kafka.connect.json.JsonConverter"}`,
			config.Host, config.Port, config.User, config.Password, config.Database))
	}
	if strings.Contains(page, "$TLS_BROKERS") {
		s.env = append(s.env, "TLS_BROKERS="+s.startSecureCluster())
	}
	return s
}

// startSecureCluster starts a broker with TLS and SCRAM, and writes the files that lead to it.
func (s *shell) startSecureCluster() (address string) {
	authority, err := kafkatest.NewAuthority()
	require.NoError(s.t, err)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"),
		kfake.TLS(&tls.Config{Certificates: []tls.Certificate{authority.Leaf}}),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "relay", "secret"))
	require.NoError(s.t, err)
	s.t.Cleanup(cluster.Close)
	address = cluster.ListenAddrs()[0]
	s.write("ca.pem", string(authority.RootPEM))
	s.write("password.txt", "secret\n")
	s.write("client.properties", "bootstrap.servers="+address+"\nsecurity.protocol=SASL_SSL\nssl.ca.location=ca.pem\n"+
		"sasl.mechanism=SCRAM-SHA-512\nsasl.username=relay\nsasl.password=secret\n")
	return address
}

func (s *shell) write(name, text string) {
	name = filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(s.t, os.WriteFile(name, []byte(text), 0o600))
}

// run requires that c succeeds and prints what the page shows, where "…" stands for any text.
// An endless command gets its signal once it has delivered a record.
func (s *shell) run(c command) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "bash", "-c", "exec "+c.line)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, s.env, &stdout, &stderr
	records := func() int { return s.clusters[0].count() + s.clusters[1].count() }
	before := records()
	require.NoError(s.t, cmd.Start())
	if endless.MatchString(c.line) && !strings.HasSuffix(c.line, "--check") {
		for ctx.Err() == nil && records() == before {
			time.Sleep(20 * time.Millisecond)
		}
		_ = cmd.Process.Signal(syscall.SIGTERM) // if it has ended already, Wait says why
	}
	require.NoError(s.t, cmd.Wait(), "%s\n%s%s", c.line, &stdout, &stderr)
	if c.output != "" {
		pattern := regexp.MustCompile(` +`).ReplaceAllString(regexp.QuoteMeta(c.output), " +")
		assert.Regexp(s.t, "^"+strings.ReplaceAll(pattern, "…", ".*")+"$", stdout.String(), c.line)
	}
}
