//go:build e2e

package monitoring

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
)

func TestEveryQueryOfTheDashboardFindsSeriesWithItsLabels(t *testing.T) {
	text, err := os.ReadFile("../../monitoring/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.NotEmpty(t, dashboard.Panels)

	variables := strings.NewReplacer("$job", "relay", "$stream", "orders", "$__rate_interval", "5m")
	var checks []check
	hasLabel := func(expr, label string) {
		// An empty label would match that of vector(0). The comparison leaves out a quantile of nothing.
		checks = append(checks, someResult(fmt.Sprintf("(%s) >= 0 unless on (%s) vector(0)", variables.Replace(expr), label), duration))
	}
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(v.Query)
			require.NotNil(t, parts, v.Query)
			hasLabel(parts[1], parts[2])
		}
	}
	for _, panel := range dashboard.Panels {
		require.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			labels := regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1)
			require.NotEmpty(t, labels, panel.Title)
			for _, label := range labels {
				hasLabel(target.Expr, label[1])
			}
		}
	}
	verify(t, observe(t, func(w *world) {
		w.start(pipeline.Stream{})
		w.at(duration-2*minute, func() { w.store.FailReads(syscall.ECONNREFUSED); w.store.FailWrites(syscall.ECONNREFUSED) })
	}), checks)
}
