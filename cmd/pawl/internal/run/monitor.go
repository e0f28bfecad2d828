package run

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/metrics"
	"github.com/pawl/pawl/pipeline"
)

const monitorTimeout = 10 * time.Second

// monitor serves --listen. A nil monitor serves nothing.
type monitor struct {
	server  *http.Server
	serving sync.WaitGroup
}

func checkListenAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); address != "" && err != nil {
		return exit.Usagef("--listen must be HOST:PORT, such as 127.0.0.1:9100: %w", err)
	}
	return nil
}

func startMonitor(address string, p *pipeline.Pipeline, logger *slog.Logger) (*monitor, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewPipelineCollector(p),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	for _, route := range []string{"/status", "/healthz", "/readyz"} {
		routes.Handle(route, p)
	}
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	m := &monitor{server: &http.Server{
		Handler: routes, ReadTimeout: monitorTimeout, WriteTimeout: monitorTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}}
	m.serving.Go(func() {
		if err := m.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("--listen has stopped serving", "error", err)
		}
	})
	logger.Info("serving /status, /healthz, /readyz and /metrics", "address", listener.Addr().String())
	return m, nil
}

func (m *monitor) close() {
	if m != nil {
		_ = m.server.Close()
		m.serving.Wait()
	}
}
