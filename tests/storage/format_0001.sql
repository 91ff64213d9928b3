-- A small database as the code of format 0001 wrote it.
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
INSERT INTO "decisions" VALUES(1,'2027-01-04 15:11:27.150246',1,1,'{"name": "aten", "params": {}, "version": ""}',0,0.001,0.002,1,'space',NULL);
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
INSERT INTO "plan_sites" VALUES(1,1,'s','mm',1,1,NULL);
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
	note TEXT,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key"),
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "plans" VALUES(1,'2027-01-04 15:11:27.155582','graph','target',1,'forward','{"s": {"name": "aten", "params": {}, "version": ""}}',0.001,0.002,'all',NULL);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	created DATETIME NOT NULL,
	workload TEXT NOT NULL,
	ending TEXT,
	seconds DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES(1,'2027-01-04 15:11:27.130114','train.py','finished',9.0);
CREATE TABLE targets (
	"key" TEXT NOT NULL,
	description JSON NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "targets" VALUES('target','{"device": "cpu"}');
CREATE TABLE tasks (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	target_key TEXT NOT NULL,
	kind TEXT NOT NULL,
	label TEXT NOT NULL,
	definition JSON NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(target_key) REFERENCES targets ("key")
);
INSERT INTO "tasks" VALUES(1,'task','target','site','mm','{"site": "s"}');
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
	build_seconds DOUBLE,
	PRIMARY KEY (id),
	FOREIGN KEY(task_id) REFERENCES tasks (id),
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "trials" VALUES(1,'2027-01-04 15:11:27.138851',1,1,'{"name": "aten", "params": {}, "version": ""}','screen','ok',0.001,0.002,NULL,0.01,10,12,3.5);
CREATE TABLE tunesmith_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT tunesmith_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tunesmith_version" VALUES('0001');
CREATE UNIQUE INDEX tasks_by_key ON tasks ("key", target_key);
CREATE INDEX trials_by_task ON trials (task_id);
CREATE INDEX trials_by_run ON trials (run_id);
CREATE INDEX decisions_by_task ON decisions (task_id, id);
CREATE INDEX plans_by_graph ON plans (graph_key, target_key, id);
CREATE INDEX plan_sites_by_plan ON plan_sites (plan_id);
COMMIT;
