//go:build unix

package kafkatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const controllerID = 100

// tuning makes failures show within seconds, and keeps four JVMs lean on two cores.
var tuning = map[string]string{
	"broker.heartbeat.interval.ms":           "500",
	"broker.session.timeout.ms":              "4000",
	"replica.lag.time.max.ms":                "5000",
	"replica.fetch.backoff.ms":               "200",
	"controller.quorum.fetch.timeout.ms":     "10000",
	"initial.broker.registration.timeout.ms": "300000",
	"auto.leader.rebalance.enable":           "false",

	"group.initial.rebalance.delay.ms":     "0",
	"group.min.session.timeout.ms":         "1000",
	"offsets.topic.num.partitions":         "3",
	"transaction.state.log.num.partitions": "1",

	"num.network.threads":            "1",
	"num.io.threads":                 "2",
	"background.threads":             "2",
	"group.coordinator.threads":      "1",
	"log.cleaner.dedupe.buffer.size": "2097152",
	"log.index.size.max.bytes":       "1048576",
	"log.retention.ms":               "-1", // tests write old timestamps
}

// configure chooses the ports, starts the proxies and writes every node's settings.
func (c *Cluster) configure(cfg Config) error {
	brokers := cmp.Or(cfg.Brokers, 3)
	if brokers < 0 || brokers >= controllerID {
		return fmt.Errorf("%d brokers: want 1 to %d", brokers, controllerID-1)
	}
	var ports ports
	defer ports.release()

	quorum := ports.reserve()
	replicas := strconv.Itoa(min(brokers, 3))
	minISR := strconv.Itoa(min(brokers, 2))
	common := map[string]string{
		"controller.quorum.voters":       fmt.Sprintf("%d@%s", controllerID, quorum),
		"controller.listener.names":      "CONTROLLER",
		"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SSL",

		"auto.create.topics.enable":                "false",
		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      minISR,
		"transaction.state.log.min.isr":            minISR,

		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS;User:" + PlainUser + ";User:CN=" + commonName,
	}
	security, err := c.secure()
	if err != nil {
		return err
	}

	c.controller = &node{id: controllerID, dir: filepath.Join(c.dir, "controller"), jvm: quickJVM, state: stopped}
	c.controller.addrs = map[Listener]string{Plaintext: quorum}
	role := map[string]string{"process.roles": "controller", "listeners": "CONTROLLER://" + quorum}
	if err := c.controller.writeConfig(tuning, common, role, cfg.Properties); err != nil {
		return err
	}

	for id := range int32(brokers) {
		n := &node{id: id, dir: filepath.Join(c.dir, fmt.Sprint("broker-", id)), jvm: quickJVM, state: stopped}
		if cfg.FullJIT {
			n.jvm = fullJVM
		}
		role, err := c.listen(n, &ports)
		if err != nil {
			return err
		}
		if err := errors.Join(c.addBroker(n), n.writeConfig(tuning, common, security, role, cfg.Properties)); err != nil {
			return err
		}
	}
	return nil
}

// listen gives a broker its addresses, and returns the settings that say so.
func (c *Cluster) listen(n *node, ports *ports) (map[string]string, error) {
	n.addrs = map[Listener]string{}
	var bound, advertised []string
	for _, l := range []Listener{Plaintext, Proxied, SASL, TLS} {
		addr := ports.reserve()
		if ports.err != nil {
			return nil, ports.err
		}
		n.addrs[l] = addr
		if l == Proxied || l == SASL {
			p, err := startProxy(addr)
			if err != nil {
				return nil, err
			}
			c.proxies = append(c.proxies, p)
			n.addrs[l] = p.addr()
		}
		bound = append(bound, string(l)+"://"+addr)
		advertised = append(advertised, string(l)+"://"+n.addrs[l])
	}
	return map[string]string{
		"process.roles":              "broker",
		"inter.broker.listener.name": string(Plaintext),
		"listeners":                  strings.Join(bound, ","),
		"advertised.listeners":       strings.Join(advertised, ","),
	}, nil
}

// secure issues the brokers' certificate, and returns the TLS and SASL settings.
func (c *Cluster) secure() (_ map[string]string, err error) {
	if c.authority, err = NewAuthority(); err != nil {
		return nil, err
	}
	keystore, truststore := filepath.Join(c.dir, "broker.pem"), filepath.Join(c.dir, "ca.pem")
	return map[string]string{
		"ssl.client.auth":         "required",
		"ssl.keystore.type":       "PEM",
		"ssl.keystore.location":   keystore,
		"ssl.truststore.type":     "PEM",
		"ssl.truststore.location": truststore,

		"sasl.enabled.mechanisms":                                  "PLAIN,SCRAM-SHA-256,OAUTHBEARER",
		"listener.name.sasl.oauthbearer.connections.max.reauth.ms": strconv.FormatInt(OAuthSession.Milliseconds(), 10),
		"listener.name.sasl.oauthbearer.sasl.jaas.config": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule " +
			`required unsecuredLoginStringClaim_sub="broker";`,
		"listener.name.sasl.plain.sasl.jaas.config": fmt.Sprintf(
			"org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;", PlainUser, PlainPassword),
		"listener.name.sasl.scram-sha-256.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
	}, errors.Join(os.WriteFile(keystore, c.authority.LeafPEM, 0o600), os.WriteFile(truststore, c.authority.RootPEM, 0o600))
}

// writeConfig writes the node's settings. Later layers override earlier ones.
func (n *node) writeConfig(layers ...map[string]string) error {
	settings := map[string]string{"node.id": fmt.Sprint(n.id), "log.dirs": n.dataDir()}
	for _, layer := range layers {
		maps.Copy(settings, layer)
	}
	if err := os.MkdirAll(n.dataDir(), 0o750); err != nil {
		return err
	}
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text = fmt.Appendf(text, "%s=%s\n", key, settings[key])
	}
	return os.WriteFile(n.configFile(), text, 0o600)
}

// format prepares the data folders. A broker's needs only the file that names
// it, so writing that here saves a JVM for each.
func (c *Cluster) format(ctx context.Context) error {
	cluster := newUUID()
	c.id = cluster
	if _, err := c.Tool(ctx, nil, "kafka.tools.StorageTool", "format", "--cluster-id="+cluster, "--config", c.controller.configFile()); err != nil {
		return err
	}
	for _, n := range c.brokers {
		meta := fmt.Appendf(nil, "version=1\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n", cluster, n.id, newUUID())
		if err := os.WriteFile(filepath.Join(n.dataDir(), "meta.properties"), meta, 0o600); err != nil {
			return fmt.Errorf("kafkatest: format: %w", err)
		}
	}
	return nil
}

func newUUID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// ports holds loopback ports until the brokers are about to bind them. They lie
// below the ephemeral range, so that no outgoing connection takes the port of a
// broker that is down. The first error sticks.
type ports struct {
	held []net.Listener
	err  error
}

func (p *ports) reserve() string {
	if p.err != nil {
		return ""
	}
	var err error
	for range 100 {
		var l net.Listener
		if l, err = listenLoopback(10_000 + mathrand.IntN(20_000)); err == nil {
			p.held = append(p.held, l)
			return l.Addr().String()
		}
	}
	p.err = fmt.Errorf("no free port: %w", err)
	return ""
}

func (p *ports) release() {
	for _, l := range p.held {
		_ = l.Close()
	}
}

func listenLoopback(port int) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}
