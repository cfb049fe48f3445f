PRAGMA auto_vacuum = 0;
PRAGMA journal_mode = wal;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (plugin TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (plugin, key));
INSERT INTO "entries" VALUES('counter','calls',X'02');
CREATE TABLE usage (plugin TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
INSERT INTO "usage" VALUES('counter',70);
COMMIT;
