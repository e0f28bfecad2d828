package run

import (
	"context"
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

func checkListenAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); address != "" && err != nil {
		return exit.Usagef("--listen must be HOST:PORT, such as 127.0.0.1:9100: %w", err)
	}
	return nil
}

// startMonitor serves --listen until stop is called.
func startMonitor(address string, p *pipeline.Pipeline, logger *slog.Logger) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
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

	server := &http.Server{
		Handler: routes, ReadTimeout: monitorTimeout, WriteTimeout: monitorTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	logger.Info("serving /status, /healthz, /readyz and /metrics", "address", listener.Addr().String())
	return inBackground(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("--listen has stopped serving", "error", err)
		}
	}), nil
}

// inBackground runs work on a goroutine. stop ends its context, and waits for it.
func inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
