-- A small database as the code of format 0005 wrote it.
BEGIN TRANSACTION;
CREATE TABLE benchmarks (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	suite TEXT NOT NULL,
	label TEXT,
	git_commit TEXT,
	ending TEXT,
	seconds DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "benchmarks" VALUES(1,'2027-01-04 20:55:45.939323','norms','before','0123456789abcdef0123456789abcdef01234567','finished',1.0);
INSERT INTO "benchmarks" VALUES(2,'2027-01-04 20:55:45.945109','norms','after','0123456789abcdef0123456789abcdef01234567','finished',1.0);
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
INSERT INTO "decisions" VALUES(1,'2027-01-04 20:55:45.865421',1,1,'{"name": "split", "params": {}, "version": ""}',0,NULL,NULL,4,'all',NULL);
INSERT INTO "decisions" VALUES(2,'2027-01-04 20:55:45.888568',2,2,'{"name": "unrolled", "params": {}, "version": ""}',0,NULL,NULL,8,'all',NULL);
INSERT INTO "decisions" VALUES(3,'2027-01-04 20:55:45.906482',3,3,'{"name": "small", "params": {}, "version": ""}',0,NULL,NULL,NULL,'all',NULL);
INSERT INTO "decisions" VALUES(4,'2027-01-04 20:55:45.926121',4,4,'{"name": "two_stage", "params": {}, "version": ""}',0,0.001,0.002,11,'all',NULL);
CREATE TABLE leases (
	"key" TEXT NOT NULL,
	run_id BIGINT NOT NULL,
	PRIMARY KEY ("key"),
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "leases" VALUES('held',4);
CREATE TABLE listings (
	decision_id BIGINT NOT NULL,
	stock TEXT NOT NULL,
	winner TEXT NOT NULL,
	PRIMARY KEY (decision_id),
	FOREIGN KEY(decision_id) REFERENCES decisions (id)
);
INSERT INTO "listings" VALUES(4,'stock''s code','the winner''s code');
CREATE TABLE measurements (
	id INTEGER NOT NULL,
	benchmark_id BIGINT NOT NULL,
	target_key TEXT NOT NULL,
	case_name TEXT NOT NULL,
	parameters JSON NOT NULL,
	direction TEXT NOT NULL,
	provider TEXT NOT NULL,
	status TEXT NOT NULL,
	reason TEXT,
	seconds DOUBLE,
	low_seconds DOUBLE,
	high_seconds DOUBLE,
	samples JSON,
	yardsticks JSON,
	bytes DOUBLE,
	flops DOUBLE,
	floor_seconds DOUBLE,
	peak_bytes BIGINT,
	compile_seconds DOUBLE,
	conditions JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(benchmark_id) REFERENCES benchmarks (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key")
);
INSERT INTO "measurements" VALUES(1,1,'76bb52b90fc31bb06873c7f40b7e31ad','rows=8','{"rows": 8}','forward','eager','ok',NULL,0.001,0.00098,0.00102,'[0.00098, 0.00099, 0.001, 0.00101, 0.00102]','[0.0005, 0.0005, 0.0005, 0.0005, 0.0005]',4096.0,512.0,0.0001,8192,0.5,'{"method": "wall clock"}');
INSERT INTO "measurements" VALUES(2,2,'76bb52b90fc31bb06873c7f40b7e31ad','rows=8','{"rows": 8}','forward','eager','ok',NULL,0.002,0.00196,0.00204,'[0.00196, 0.00198, 0.002, 0.00202, 0.00204]','[0.0005, 0.0005, 0.0005, 0.0005, 0.0005]',4096.0,512.0,0.0001,8192,0.5,'{"method": "wall clock"}');
INSERT INTO "measurements" VALUES(3,2,'76bb52b90fc31bb06873c7f40b7e31ad','rows=8','{"rows": 8}','forward','mine','failed','it raises',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE misses (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	"key" TEXT NOT NULL,
	target_key TEXT NOT NULL,
	kind TEXT NOT NULL,
	label TEXT NOT NULL,
	workload TEXT NOT NULL,
	sizes JSON NOT NULL,
	weight DOUBLE NOT NULL,
	count BIGINT NOT NULL,
	last_seen DATETIME NOT NULL,
	state TEXT NOT NULL,
	note TEXT,
	definition JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key")
);
INSERT INTO "misses" VALUES(1,'2027-01-04 20:55:45.936491','dynamic','76bb52b90fc31bb06873c7f40b7e31ad','graph','missed_forward','serve.py','[[8], [64]]',4096.0,2,'2027-01-04 20:55:45.937103','pending',NULL,'{"measured": 1}');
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
INSERT INTO "plans" VALUES(1,'2027-01-04 20:55:45.868167','graph','76bb52b90fc31bb06873c7f40b7e31ad',1,'graph','{"mm": {"name": "split", "params": {}, "version": ""}}',NULL,NULL,'all',NULL,NULL);
INSERT INTO "plans" VALUES(2,'2027-01-04 20:55:45.891080','revoked','76bb52b90fc31bb06873c7f40b7e31ad',2,'revoked','{"bmm": {"name": "unrolled", "params": {}, "version": ""}}',NULL,NULL,'all',NULL,1);
INSERT INTO "plans" VALUES(3,'2027-01-04 20:55:45.912833','kernel','76bb52b90fc31bb06873c7f40b7e31ad',3,'kernel','{"triton": {"key": {}, "dtypes": {}, "identity": "kernel", "entries": [{"sizes": {"n": 8}, "constants": "", "extents": "", "task": "n=8", "configs": [{"name": "small", "params": {}, "version": ""}, {"name": "large", "params": {}, "version": ""}], "seconds": [1.0, 1.0], "stock_seconds": 2.0, "searched": "listed", "note": null, "low": [8], "high": [8]}], "revoked": []}}',1.0,2.0,'all',NULL,NULL);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	workload TEXT NOT NULL,
	ending TEXT,
	seconds DOUBLE, spent JSON, heartbeat DATETIME, progress JSON, process JSON, graphs JSON,
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES(1,'2027-01-04 20:55:45.855430','train.py','finished',1.0,NULL,'2027-01-04 20:55:45.000000',NULL,'{"machine": "a machine", "pid": 100}',NULL);
INSERT INTO "runs" VALUES(2,'2027-01-04 20:55:45.878394','train.py','finished',1.0,NULL,'2027-01-04 20:55:45.000000',NULL,'{"machine": "a machine", "pid": 100}',NULL);
INSERT INTO "runs" VALUES(3,'2027-01-04 20:55:45.899690','train.py',NULL,NULL,NULL,'2027-01-04 20:55:45.000000',NULL,'{"machine": "a machine", "pid": 100}',NULL);
INSERT INTO "runs" VALUES(4,'2027-01-04 20:55:45.917984','train.py',NULL,NULL,'{"stages": {"searching": 2.0}, "pools": [{"device": "cpu", "builders": 2, "devices": 1, "seconds": 2.0, "activities": {"building": 1.5}}]}','2027-01-04 20:55:45','{"stage": "searching", "tasks": 1, "tasks_done": 1, "trials": 1, "best_gain": 2.0}','{"machine": "a machine", "pid": 100}','[{"graph_key": "graph", "target_key": "76bb52b90fc31bb06873c7f40b7e31ad", "label": "graph", "calls": 3}]');
INSERT INTO "runs" VALUES(5,'2027-01-04 20:55:45.957476','revoke run 2','finished',0.0,NULL,'2027-01-04 20:55:45.000000',NULL,'{"machine": "a machine", "pid": 100}',NULL);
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
	definition JSON NOT NULL, family TEXT, sizes JSON, demands JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key")
);
INSERT INTO "tasks" VALUES(1,'mm','76bb52b90fc31bb06873c7f40b7e31ad','site','mm','{}',NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,'bmm','76bb52b90fc31bb06873c7f40b7e31ad','site','bmm','{}',NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(3,'n=8','76bb52b90fc31bb06873c7f40b7e31ad','triton','kernel','{}',NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,'sized','76bb52b90fc31bb06873c7f40b7e31ad','site','sum','{}','family','{"n": 4}','{"bandwidth": 4096}');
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
INSERT INTO "trials" VALUES(1,'2027-01-04 20:55:45.860758',1,1,'{"name": "slow", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(2,'2027-01-04 20:55:45.860776',1,1,'{"name": "bad", "params": {}, "version": ""}','screen','wrong',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(3,'2027-01-04 20:55:45.860784',1,1,'{"name": "split", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(4,'2027-01-04 20:55:45.860791',1,1,'{"name": "split", "params": {}, "version": ""}','final','ok',1.0,2.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(5,'2027-01-04 20:55:45.884317',2,2,'{"name": "slow", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(6,'2027-01-04 20:55:45.884331',2,2,'{"name": "bad", "params": {}, "version": ""}','screen','wrong',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(7,'2027-01-04 20:55:45.884340',2,2,'{"name": "unrolled", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(8,'2027-01-04 20:55:45.884350',2,2,'{"name": "unrolled", "params": {}, "version": ""}','final','ok',1.0,2.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(9,'2027-01-04 20:55:45.904273',3,3,'{"name": "small", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(10,'2027-01-04 20:55:45.904284',3,3,'{"name": "large", "params": {}, "version": ""}','screen','ok',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES(11,'2027-01-04 20:55:45.922182',4,4,'{"name": "two_stage", "params": {}, "version": ""}','final','ok',0.001,0.002,NULL,0.01,64,128,1.5,'[0.001]','{"method": "wall clock"}','{"binary": "b"}');
INSERT INTO "trials" VALUES(12,'2027-01-04 20:55:45.960083',2,5,'{"name": "unrolled", "params": {}, "version": ""}','confirm','revoked',NULL,NULL,'by `tunesmith revoke`',NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE tunesmith_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT tunesmith_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tunesmith_version" VALUES('0005');
CREATE UNIQUE INDEX tasks_by_key ON tasks ("key", target_key);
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
CREATE INDEX runs_by_workload ON runs (workload);
CREATE INDEX trials_by_run_and_task ON trials (run_id, task_id);
CREATE INDEX trials_by_task ON trials (task_id, id, stage, status, seconds, stock_seconds);
CREATE INDEX trials_by_run ON trials (run_id, id, status);
CREATE UNIQUE INDEX misses_by_key ON misses ("key", target_key);
CREATE INDEX misses_by_state ON misses (state);
CREATE INDEX measurements_by_benchmark ON measurements (benchmark_id);
COMMIT;
