package pgformat

import (
	"log/slog"

	"github.com/pawl/pawl/pipeline/pgsource"
)

// Outbox is [OutboxFormat] for bare encoders.
type Outbox struct{ pgsource.Format }

// NewOutbox returns the router for a table. The changes of any other table go to others.
func NewOutbox(table string, others pgsource.Encoder, logger *slog.Logger) (*Outbox, error) {
	var rest *pgsource.Format
	if others != nil {
		rest = &pgsource.Format{Encode: others, Route: func(*pgsource.Table) (pgsource.Route, error) { return pgsource.Route{}, nil }}
	}
	f, err := OutboxFormat(table, rest, logger)
	return &Outbox{f}, err
}

// Routes reports whether t is the outbox. Its error says that the outbox lacks a column.
func (o *Outbox) Routes(t *pgsource.Table) (bool, error) {
	route, err := o.Route(t)
	return route.Events, err
}
