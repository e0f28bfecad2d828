package run

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/pipeline"
)

const monitorTimeout = 10 * time.Second

// monitor serves --listen for the pipeline that it was last shown. A nil
// monitor serves nothing.
type monitor struct {
	listener net.Listener
	server   *http.Server
	logger   *slog.Logger
	routes   atomic.Pointer[http.ServeMux]
	serving  sync.WaitGroup
}

func checkListenAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); address != "" && err != nil {
		return exit.Usagef("--listen must be HOST:PORT, such as 127.0.0.1:9100: %w", err)
	}
	return nil
}

// startMonitor takes the address, and answers from the first call of show.
func startMonitor(address string, logger *slog.Logger) (*monitor, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	m := &monitor{listener: listener, logger: logger}
	m.server = &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.routes.Load().ServeHTTP(w, r) }),
		ReadTimeout: monitorTimeout, WriteTimeout: monitorTimeout,
	}
	logger.Info("serving /status, /healthz and /metrics", "address", listener.Addr())
	return m, nil
}

func (m *monitor) show(p *pipeline.Pipeline) {
	if m == nil {
		return
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewPipelineCollector(p),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("/status", p)
	routes.Handle("/healthz", p)
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	if m.routes.Swap(routes) == nil {
		m.serving.Go(m.serve)
	}
}

func (m *monitor) serve() {
	if err := m.server.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
		m.logger.Error("--listen has stopped serving", "error", err)
	}
}

func (m *monitor) close() {
	if m != nil {
		_ = m.server.Close()
		_ = m.listener.Close() // in case it never served
		m.serving.Wait()
	}
}
