-- Insert into this table in the transaction that changes your data.
CREATE TABLE outbox (
    id    bigint GENERATED ALWAYS AS IDENTITY,
    tx    xid8   NOT NULL DEFAULT pg_current_xact_id(),
    topic text   NOT NULL,
    key   bytea,
    value bytea,
    PRIMARY KEY (tx, id)
);
