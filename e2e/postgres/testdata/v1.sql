-- Format 1 of the PostgreSQL store, as it stands in users' databases. Never change it.
CREATE SCHEMA pawl;
CREATE TABLE pawl.checkpoints_format (format integer PRIMARY KEY);
INSERT INTO pawl.checkpoints_format VALUES (1);
CREATE TABLE pawl.checkpoints (
	key     text PRIMARY KEY,
	value   bytea NOT NULL,
	version text NOT NULL CHECK (version <> '')
);
INSERT INTO pawl.checkpoints VALUES (
	'orders',
	'{"format":1,"id":"orders","epoch":3,"token":"T5GQ2WLXK7NZ3BHMVDJ4RYCE6A","event":"opened","kind":"file","source":"/data/orders.jsonl","destination":"cluster/orders","position":"orders,0:10,1:10","updated_at":"2026-01-02T03:04:05.000000006Z"}',
	'Q4NZ6HWB2KXD7JMYV3TCLRFA5G'
);
