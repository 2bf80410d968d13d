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
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e3ed-73f6-820c-6e02155ca0fc','01a2f60f-e402-762c-a564-506fd9bb0d2b',1,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880','2027-01-08 16:09:26.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e403-738c-8cae-2d6b153cd7b4','01a2f60f-e404-7723-99ac-bc9bd3059c2b',1,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880','2027-01-08 16:09:26.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e405-71e2-9e28-ed3fd8d2cb5e','01a2f60f-e405-71e2-9e28-ed406d6d3f2b',1,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880','2027-01-08 16:09:26.000000',NULL,'caller',NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e3ed-73f6-820c-6e02155ca0fc','01a2f60f-e40c-72e3-83c9-a089a416d592',2,0,'succeeded','2027-01-08 16:09:26.000000',0.0,0.0,NULL,NULL,NULL,'vm:6880',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e403-738c-8cae-2d6b153cd7b4','01a2f60f-e411-7479-87c7-79afb6596037',2,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880','2027-01-08 17:09:26.000000',NULL,NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e405-71e2-9e28-ed3fd8d2cb5e','01a2f60f-e416-7055-8047-6d7be60950b9',2,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880','2027-01-08 17:09:26.000000',NULL,NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempt_rows" VALUES('released','01a2f60f-e406-75b5-acc1-578132cdf419','01a2f60f-e416-7055-8047-6d7c198e3560',1,0,'failed','2027-01-08 16:09:26.000000',0.0,0.0,'ConnectionError','**********',NULL,'vm:6880',NULL,'the rule has no more retries',NULL,NULL,NULL,1806307221153343150,NULL,NULL,NULL);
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
INSERT INTO "kafka_retry_identity" VALUES('131c2217-7be5-4ed3-af8a-5726c14d4faf');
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
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799424540,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799424540,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799424540,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1799424540,'charge',2,'succeeded',0,1);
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
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f60f-e3ed-73f6-820c-6e02155ca0fc','charge','1',NULL,'{"order":1,"amount":"9.90","token":"**********"}','succeeded',2,0,NULL,'ConnectionError','**********',NULL,'2027-01-08 16:09:26.000000','2027-01-08 16:09:26.000000',4611686018427963557);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f60f-e403-738c-8cae-2d6b153cd7b4','charge','2',NULL,'{"order":2,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-08 17:09:26.000000','ConnectionError','**********',NULL,'2027-01-08 16:09:26.000000','2027-01-08 16:09:26.000000',577210);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f60f-e405-71e2-9e28-ed3fd8d2cb5e','charge','3',NULL,'{"order":3,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-08 17:09:26.000000','ConnectionError','**********',NULL,'2027-01-08 16:09:26.000000','2027-01-08 16:09:26.000000',562732);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2f60f-e406-75b5-acc1-578132cdf419','charge','4',NULL,'{"order":4,"amount":"1","token":"**********"}','dead',1,0,NULL,'ConnectionError','**********','the rule has no more retries','2027-01-08 16:09:26.000000','2027-01-08 16:09:26.000000',17592186428581);
CREATE TABLE kafka_retry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_version" VALUES('3');
CREATE INDEX kafka_retry_tasks_by_status ON kafka_retry_tasks (namespace, status, updated_at);
CREATE INDEX kafka_retry_tasks_by_key ON kafka_retry_tasks (namespace, "key");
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
