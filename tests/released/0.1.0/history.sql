BEGIN TRANSACTION;
CREATE TABLE kafka_retry_attempts (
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
	arguments_after TEXT, 
	PRIMARY KEY (namespace, task_id, event_id)
);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-379e-71c6-aa57-3e35f280535f','01a2d6a5-37a1-711d-a1c4-ccff52b1e028',1,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557','2027-01-02 13:44:41.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-37a1-711d-a1c4-cd00dcab3c4c','01a2d6a5-37a2-744e-a0e6-8705ecaf9bc3',1,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557','2027-01-02 13:44:41.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-37a3-7231-9efc-58495a5e50a2','01a2d6a5-37a3-7231-9efc-584a1d97832c',1,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557','2027-01-02 13:44:41.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-379e-71c6-aa57-3e35f280535f','01a2d6a5-37a5-71a4-bc20-4f1882c3fdbf',2,0,'succeeded','2027-01-02 13:44:41.000000',0.0,0.0,NULL,NULL,NULL,'vm:16557',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-37a1-711d-a1c4-cd00dcab3c4c','01a2d6a5-37a5-71a4-bc20-4f1919e14fa3',2,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557','2027-01-02 14:44:41.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-37a3-7231-9efc-58495a5e50a2','01a2d6a5-37a6-7200-abb8-4c9b475c2633',2,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557','2027-01-02 14:44:41.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d6a5-37a4-737f-9cff-8ef707ff68e3','01a2d6a5-37a6-7200-abb8-4c9cc662fcaf',1,0,'failed','2027-01-02 13:44:41.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/work/main/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:16557',NULL,'the rule has no more retries',NULL,NULL,NULL);
CREATE TABLE kafka_retry_claims (
	namespace VARCHAR(100) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	"key" VARCHAR(255) NOT NULL, 
	task_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	until DOUBLE NOT NULL, 
	began_at DOUBLE NOT NULL, 
	PRIMARY KEY (namespace, handler, "key")
);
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
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798897440,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798897440,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798897440,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798897440,'charge',2,'succeeded',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798894800,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798894800,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798894800,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798894800,'charge',2,'succeeded',0,1);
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
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d6a5-379e-71c6-aa57-3e35f280535f','charge','1',NULL,'{"order":1,"amount":"9.90","token":"**********"}','succeeded',2,0,NULL,'ConnectionError','down',NULL,'2027-01-02 13:44:41.000000','2027-01-02 13:44:41.000000',4611686018427991709);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d6a5-37a1-711d-a1c4-cd00dcab3c4c','charge','2',NULL,'{"order":2,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 14:44:41.000000','ConnectionError','down',NULL,'2027-01-02 13:44:41.000000','2027-01-02 13:44:41.000000',581265);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d6a5-37a3-7231-9efc-58495a5e50a2','charge','3',NULL,'{"order":3,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 14:44:41.000000','ConnectionError','down',NULL,'2027-01-02 13:44:41.000000','2027-01-02 13:44:41.000000',565288);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d6a5-37a4-737f-9cff-8ef707ff68e3','charge','4',NULL,'{"order":4,"amount":"1","token":"**********"}','dead',1,0,NULL,'ConnectionError','down','the rule has no more retries','2027-01-02 13:44:41.000000','2027-01-02 13:44:41.000000',17592186372369);
CREATE TABLE kafka_retry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_version" VALUES('3');
CREATE INDEX kafka_retry_tasks_by_status ON kafka_retry_tasks (namespace, status, updated_at);
CREATE INDEX kafka_retry_tasks_by_key ON kafka_retry_tasks (namespace, "key");
COMMIT;
