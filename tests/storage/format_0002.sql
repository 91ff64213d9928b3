-- A small database as the code of format 0002 wrote it.
BEGIN TRANSACTION;
CREATE TABLE decisions (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	task_id BIGINT NOT NULL,
	run_id BIGINT NOT NULL,
	variant JSON NOT NULL,
	stock_is_wrong BOOLEAN NOT NULL,
	seconds DOUBLE,
	stock_seconds DOUBLE,
	trial_id BIGINT,
	searched TEXT,
	note TEXT,
	PRIMARY KEY (id),
	FOREIGN KEY(task_id) REFERENCES tasks (id),
	FOREIGN KEY(run_id) REFERENCES runs (id),
	FOREIGN KEY(trial_id) REFERENCES trials (id)
);
INSERT INTO "decisions" VALUES(1,'2027-01-04 17:44:56.237126',1,1,'{"name": "split", "params": {}, "version": ""}',0,NULL,NULL,4,'all',NULL);
INSERT INTO "decisions" VALUES(2,'2027-01-04 17:44:56.257026',2,2,'{"name": "unrolled", "params": {}, "version": ""}',0,NULL,NULL,8,'all',NULL);
INSERT INTO "decisions" VALUES(3,'2027-01-04 17:44:56.275462',3,3,'{"name": "small", "params": {}, "version": ""}',0,NULL,NULL,NULL,'all',NULL);
CREATE TABLE plan_sites (
	id INTEGER NOT NULL,
	plan_id BIGINT NOT NULL,
	site_key TEXT NOT NULL,
	label TEXT NOT NULL,
	occurrences INTEGER NOT NULL,
	decision_id BIGINT,
	note TEXT,
	PRIMARY KEY (id),
	FOREIGN KEY(plan_id) REFERENCES plans (id),
	FOREIGN KEY(decision_id) REFERENCES decisions (id)
);
INSERT INTO "plan_sites" VALUES(1,1,'mm','mm',1,1,NULL);
INSERT INTO "plan_sites" VALUES(2,2,'bmm','bmm',1,2,NULL);
CREATE TABLE plans (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	graph_key TEXT NOT NULL,
	target_key TEXT NOT NULL,
	run_id BIGINT NOT NULL,
	label TEXT NOT NULL,
	choices JSON NOT NULL,
	seconds DOUBLE,
	stock_seconds DOUBLE,
	searched TEXT,
	note TEXT, withdrawn BOOLEAN,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key"),
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "plans" VALUES(1,'2027-01-04 17:44:56.239786','graph','76bb52b90fc31bb06873c7f40b7e31ad',1,'graph','{"mm": {"name": "split", "params": {}, "version": ""}}',NULL,NULL,'all',NULL,NULL);
INSERT INTO "plans" VALUES(2,'2027-01-04 17:44:56.259591','revoked','76bb52b90fc31bb06873c7f40b7e31ad',2,'revoked','{"bmm": {"name": "unrolled", "params": {}, "version": ""}}',NULL,NULL,'all',NULL,1);
INSERT INTO "plans" VALUES(3,'2027-01-04 17:44:56.281641','kernel','76bb52b90fc31bb06873c7f40b7e31ad',3,'kernel','{"triton": {"key": {}, "dtypes": {}, "identity": "kernel", "entries": [{"sizes": {"n": 8}, "constants": "", "extents": "", "task": "n=8", "configs": [{"name": "small", "params": {}, "version": ""}, {"name": "large", "params": {}, "version": ""}], "seconds": [1.0, 1.0], "stock_seconds": 2.0, "searched": "listed", "note": null, "low": [8], "high": [8]}], "revoked": []}}',1.0,2.0,'all',NULL,NULL);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	workload TEXT NOT NULL,
	ending TEXT,
	seconds DOUBLE, spent JSON,
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES(1,'2027-01-04 17:44:56.227681','train.py','finished',1.0,NULL);
INSERT INTO "runs" VALUES(2,'2027-01-04 17:44:56.248698','train.py','finished',1.0,NULL);
INSERT INTO "runs" VALUES(3,'2027-01-04 17:44:56.268716','train.py',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,'2027-01-04 17:44:56.286471','train.py','finished',2.0,'{"stages": {"searching": 2.0}, "pools": []}');
INSERT INTO "runs" VALUES(5,'2027-01-04 17:44:56.762978','revoke run 2','finished',0.0,NULL);
CREATE TABLE targets (
	"key" TEXT NOT NULL,
	description JSON NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "targets" VALUES('76bb52b90fc31bb06873c7f40b7e31ad','{"device": "cpu", "model": "a CPU", "torch": "2"}');
CREATE TABLE tasks (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	target_key TEXT NOT NULL,
	kind TEXT NOT NULL,
	label TEXT NOT NULL,
	definition JSON NOT NULL, family TEXT, sizes JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key")
);
INSERT INTO "tasks" VALUES(1,'mm','76bb52b90fc31bb06873c7f40b7e31ad','site','mm','{}',NULL,NULL);
INSERT INTO "tasks" VALUES(2,'bmm','76bb52b90fc31bb06873c7f40b7e31ad','site','bmm','{}',NULL,NULL);
INSERT INTO "tasks" VALUES(3,'n=8','76bb52b90fc31bb06873c7f40b7e31ad','triton','kernel','{}',NULL,NULL);
INSERT INTO "tasks" VALUES(4,'sized','76bb52b90fc31bb06873c7f40b7e31ad','site','sum','{}','family','{"n": 4}');
INSERT INTO "tasks" VALUES(5,'4b100b4a6c45a17a5084d10155eaf12c','76bb52b90fc31bb06873c7f40b7e31ad','miss','missed_forward','{"graph": "dynamic", "sizes": [8]}',NULL,NULL);
CREATE TABLE trials (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	task_id BIGINT NOT NULL,
	run_id BIGINT NOT NULL,
	variant JSON NOT NULL,
	stage TEXT NOT NULL,
	status TEXT NOT NULL,
	seconds DOUBLE,
	stock_seconds DOUBLE,
	reason TEXT,
	spread DOUBLE,
	peak_bytes BIGINT,
	stock_peak_bytes BIGINT,
	build_seconds DOUBLE, samples JSON, conditions JSON, build JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(task_id) REFERENCES tasks (id),
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "trials" VALUES(1,'2027-01-04 17:44:56.233231',1,1,'{"name": "slow", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(2,'2027-01-04 17:44:56.233244',1,1,'{"name": "bad", "params": {}, "version": ""}','screen','wrong',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(3,'2027-01-04 17:44:56.233251',1,1,'{"name": "split", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(4,'2027-01-04 17:44:56.235172',1,1,'{"name": "split", "params": {}, "version": ""}','final','ok',1.0,2.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(5,'2027-01-04 17:44:56.253141',2,2,'{"name": "slow", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(6,'2027-01-04 17:44:56.253156',2,2,'{"name": "bad", "params": {}, "version": ""}','screen','wrong',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(7,'2027-01-04 17:44:56.253165',2,2,'{"name": "unrolled", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(8,'2027-01-04 17:44:56.255099',2,2,'{"name": "unrolled", "params": {}, "version": ""}','final','ok',1.0,2.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(9,'2027-01-04 17:44:56.273302',3,3,'{"name": "small", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(10,'2027-01-04 17:44:56.273315',3,3,'{"name": "large", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(11,'2027-01-04 17:44:56.291794',4,4,'{"name": "two_stage", "params": {}, "version": ""}','screen','ok',0.001,0.002,NULL,NULL,NULL,NULL,NULL,'[0.001]','{"method": "wall clock"}','{"binary": "b"}');
INSERT INTO "trials" VALUES(12,'2027-01-04 17:44:56.766780',2,5,'{"name": "unrolled", "params": {}, "version": ""}','confirm','revoked',NULL,NULL,'by `tunesmith revoke`',NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE tunesmith_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT tunesmith_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tunesmith_version" VALUES('0002');
CREATE UNIQUE INDEX tasks_by_key ON tasks ("key", target_key);
CREATE INDEX trials_by_task ON trials (task_id);
CREATE INDEX trials_by_run ON trials (run_id);
CREATE INDEX decisions_by_task ON decisions (task_id, id);
CREATE INDEX plans_by_graph ON plans (graph_key, target_key, id);
CREATE INDEX plan_sites_by_plan ON plan_sites (plan_id);
CREATE INDEX tasks_by_family ON tasks (family);
CREATE INDEX tasks_by_kind ON tasks (kind);
CREATE INDEX trials_by_status ON trials (status);
CREATE INDEX decisions_by_trial ON decisions (trial_id);
CREATE INDEX decisions_by_run ON decisions (run_id);
CREATE INDEX plans_by_run ON plans (run_id);
CREATE INDEX plan_sites_by_decision ON plan_sites (decision_id);
COMMIT;
