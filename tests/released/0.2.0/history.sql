BEGIN TRANSACTION;
CREATE TABLE kafka_retry_additions (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_additions_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_additions" VALUES('a4');
CREATE TABLE "kafka_retry_attempt_rows" (
	namespace VARCHAR(100) NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	event_id VARCHAR(36) NOT NULL, 
	number INTEGER, 
	generation INTEGER NOT NULL, 
	outcome VARCHAR(16) NOT NULL, 
	started_at DATETIME NOT NULL, 
	duration DOUBLE, 
	lateness DOUBLE, 
	error_type VARCHAR(200), 
	error_message TEXT, 
	traceback TEXT, 
	host VARCHAR(255), 
	next_due_at DATETIME, 
	reason TEXT, 
	actor VARCHAR(255), 
	arguments_before TEXT, 
	arguments_after TEXT, stack_id BIGINT, cause_1 TEXT, cause_2 TEXT, cause_3 TEXT, 
	PRIMARY KEY (namespace, task_id, event_id)
);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100b-72ae-ba68-8f07376a950d','01a2f62b-100e-701c-b1a1-485af9fca969',1,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498','2027-01-08 16:39:07.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100e-701c-b1a1-485b27e628ee','01a2f62b-100e-701c-b1a1-485cdcb857b7',1,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498','2027-01-08 16:39:07.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100f-73f4-abd2-8782881ae6d2','01a2f62b-100f-73f4-abd2-87838b81e299',1,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498','2027-01-08 16:39:07.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100b-72ae-ba68-8f07376a950d','01a2f62b-1011-72d7-8a78-045acb6654f2',2,0,'succeeded','2027-01-08 16:39:07.000000',0.0,0.0,NULL,NULL,NULL,'vm:13498',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100e-701c-b1a1-485b27e628ee','01a2f62b-1011-72d7-8a78-045b2763c9e0',2,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498','2027-01-08 17:39:07.000000',NULL,NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100f-73f4-abd2-8782881ae6d2','01a2f62b-1011-72d7-8a78-045c6debc15a',2,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498','2027-01-08 17:39:07.000000',NULL,NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f62b-100f-73f4-abd2-8784384142c1','01a2f62b-1012-731f-9b99-bf28a23a5a19',1,0,'failed','2027-01-08 16:39:07.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:13498',NULL,'the rule has no more retries',NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
CREATE TABLE kafka_retry_blinding (
	namespace VARCHAR(100) NOT NULL, 
	box BLOB NOT NULL, 
	PRIMARY KEY (namespace)
);
CREATE TABLE kafka_retry_blocked_keys (
	id VARCHAR(40) NOT NULL, 
	source VARCHAR(16) NOT NULL, 
	"key" VARCHAR(255) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	since DOUBLE NOT NULL, 
	lowest_offset BIGINT NOT NULL, 
	highest_offset BIGINT NOT NULL, 
	records BIGINT NOT NULL, 
	head BIGINT NOT NULL, 
	tail BIGINT NOT NULL, 
	first_id VARCHAR(36) NOT NULL, 
	first_end BIGINT NOT NULL, 
	stage BIGINT NOT NULL, 
	holder VARCHAR(36) NOT NULL, 
	lease_until DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE kafka_retry_blocked_records (
	key_id VARCHAR(40) NOT NULL, 
	position BIGINT NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	event BLOB NOT NULL, 
	PRIMARY KEY (key_id, position)
);
CREATE TABLE kafka_retry_claims (
	namespace VARCHAR(100) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	"key" VARCHAR(255) NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	until DOUBLE NOT NULL, 
	began_at DOUBLE NOT NULL, done_until DOUBLE, has_dead BOOLEAN, 
	PRIMARY KEY (namespace, handler, "key")
);
CREATE TABLE kafka_retry_identity (
	id VARCHAR(36) NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "kafka_retry_identity" VALUES('305edee1-7d64-4aaf-898f-bb0256188f83');
CREATE TABLE kafka_retry_outbox (
	id INTEGER NOT NULL, 
	namespace VARCHAR(100) NOT NULL, 
	topic VARCHAR(249) NOT NULL, 
	record_partition INTEGER NOT NULL, 
	record_key BLOB, 
	record_value BLOB, 
	headers TEXT NOT NULL, 
	claimed_until DOUBLE NOT NULL, 
	claimed_by VARCHAR(36), 
	PRIMARY KEY (id)
);
CREATE TABLE kafka_retry_partitions (
	id VARCHAR(16) NOT NULL, 
	source VARCHAR(16) NOT NULL, 
	topic VARCHAR(249) NOT NULL, 
	number INTEGER NOT NULL, 
	owner VARCHAR(36) NOT NULL, 
	writes BIGINT NOT NULL, 
	rewind_to BIGINT NOT NULL, 
	is_behind BOOLEAN NOT NULL, 
	keys BIGINT NOT NULL, 
	records BIGINT NOT NULL, 
	bytes BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE kafka_retry_refused (
	namespace VARCHAR(100) NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	event_id VARCHAR(36) NOT NULL, 
	refused_at DATETIME NOT NULL, 
	error TEXT NOT NULL, 
	event BLOB, 
	PRIMARY KEY (namespace, task_id, event_id)
);
CREATE TABLE kafka_retry_stacks (
	id BIGINT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "kafka_retry_stacks" VALUES(1806307221153343150,'Traceback (most recent call last):
  File "billing.py", line 35, in charge
    
ConnectionError: {{0}}
');
CREATE TABLE kafka_retry_stats (
	namespace VARCHAR(100) NOT NULL, 
	span INTEGER NOT NULL, 
	start BIGINT NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	number INTEGER NOT NULL, 
	outcome VARCHAR(16) NOT NULL, 
	late INTEGER NOT NULL, 
	attempts BIGINT NOT NULL, 
	PRIMARY KEY (namespace, span, start, handler, number, outcome, late)
);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799426340,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799426340,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799426340,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799426340,'charge',2,'succeeded',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1799424000,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1799424000,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1799424000,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1799424000,'charge',2,'succeeded',0,1);
CREATE TABLE kafka_retry_tasks (
	namespace VARCHAR(100) NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	"key" VARCHAR(255), 
	lane VARCHAR(255), 
	arguments TEXT, 
	status VARCHAR(16) NOT NULL, 
	attempts INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	next_due_at DATETIME, 
	error_type VARCHAR(200), 
	error_message TEXT, 
	reason TEXT, 
	created_at DATETIME NOT NULL, 
	updated_at DATETIME NOT NULL, 
	version BIGINT NOT NULL, 
	PRIMARY KEY (namespace, task_id)
);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f62b-100b-72ae-ba68-8f07376a950d','charge','1',NULL,'{"order":1,"amount":"9.90","token":"**********"}','succeeded',2,0,NULL,'ConnectionError','**********',NULL,'2027-01-08 16:39:07.000000','2027-01-08 16:39:07.000000',4611686018428039620);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f62b-100e-701c-b1a1-485b27e628ee','charge','2',NULL,'{"order":2,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-08 17:39:07.000000','ConnectionError','**********',NULL,'2027-01-08 16:39:07.000000','2027-01-08 16:39:07.000000',623846);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f62b-100f-73f4-abd2-8782881ae6d2','charge','3',NULL,'{"order":3,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-08 17:39:07.000000','ConnectionError','**********',NULL,'2027-01-08 16:39:07.000000','2027-01-08 16:39:07.000000',575908);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f62b-100f-73f4-abd2-8784384142c1','charge','4',NULL,'{"order":4,"amount":"1","token":"**********"}','dead',1,0,NULL,'ConnectionError','**********','the rule has no more retries','2027-01-08 16:39:07.000000','2027-01-08 16:39:07.000000',17592186426253);
CREATE TABLE kafka_retry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_version" VALUES('3');
CREATE INDEX kafka_retry_tasks_by_key ON kafka_retry_tasks (namespace, "key");
CREATE INDEX kafka_retry_tasks_by_status ON kafka_retry_tasks (namespace, status, updated_at);
CREATE VIEW kafka_retry_attempts AS
SELECT namespace, task_id, event_id, number, generation, outcome, started_at, duration, lateness,
    error_type, error_message,
    COALESCE(traceback, REPLACE(REPLACE(REPLACE(REPLACE(
        (SELECT stack.text FROM kafka_retry_stacks stack WHERE stack.id = stack_id),
        '{{3}}', COALESCE(cause_3, '')), '{{2}}', COALESCE(cause_2, '')),
        '{{1}}', COALESCE(cause_1, '')), '{{0}}', COALESCE(error_message, ''))) AS traceback,
    host, next_due_at, reason, actor, arguments_before, arguments_after
FROM kafka_retry_attempt_rows;
CREATE INDEX kafka_retry_blocked_keys_by_state ON kafka_retry_blocked_keys (source, state, since);
CREATE INDEX kafka_retry_blocked_records_by_task ON kafka_retry_blocked_records (task_id);
COMMIT;
