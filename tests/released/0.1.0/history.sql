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
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46ae-7553-aa3e-df395fb1bf34','01a2d63a-46b8-72e6-8883-818d6b632462',1,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330','2027-01-02 11:47:53.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46b8-72e6-8883-818ef364f89d','01a2d63a-46b9-72c0-ba6e-715912434581',1,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330','2027-01-02 11:47:53.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46b9-72c0-ba6e-715a4454db12','01a2d63a-46b9-72c0-ba6e-715b93b4dc21',1,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330','2027-01-02 11:47:53.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46ae-7553-aa3e-df395fb1bf34','01a2d63a-46ba-7729-b5d6-23b9295addd6',2,0,'succeeded','2027-01-02 11:47:53.000000',0.0,0.0,NULL,NULL,NULL,'vm:9330',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46b8-72e6-8883-818ef364f89d','01a2d63a-46ba-7729-b5d6-23bae253e39c',2,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330','2027-01-02 12:47:53.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46b9-72c0-ba6e-715a4454db12','01a2d63a-46bb-7055-ae01-6b0becbea4bf',2,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330','2027-01-02 12:47:53.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d63a-46b9-72c0-ba6e-715c3e726ded','01a2d63a-46bb-7055-ae01-6b0ca75b31ab',1,0,'failed','2027-01-02 11:47:53.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "/tmp/w/next/scripts/keep-release", line 31, in charge
    raise ConnectionError("down")
ConnectionError: down
','vm:9330',NULL,'the rule has no more retries',NULL,NULL,NULL);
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
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798890420,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798890420,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798890420,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798890420,'charge',2,'succeeded',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798887600,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798887600,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798887600,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798887600,'charge',2,'succeeded',0,1);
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
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d63a-46ae-7553-aa3e-df395fb1bf34','charge','1',NULL,'{"order":1,"amount":"9.90","token":"**********"}','succeeded',2,0,NULL,'ConnectionError','down',NULL,'2027-01-02 11:47:53.000000','2027-01-02 11:47:53.000000',4611686018427957117);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d63a-46b8-72e6-8883-818ef364f89d','charge','2',NULL,'{"order":2,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 12:47:53.000000','ConnectionError','down',NULL,'2027-01-02 11:47:53.000000','2027-01-02 11:47:53.000000',559281);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d63a-46b9-72c0-ba6e-715a4454db12','charge','3',NULL,'{"order":3,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 12:47:53.000000','ConnectionError','down',NULL,'2027-01-02 11:47:53.000000','2027-01-02 11:47:53.000000',549343);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d63a-46b9-72c0-ba6e-715c3e726ded','charge','4',NULL,'{"order":4,"amount":"1","token":"**********"}','dead',1,0,NULL,'ConnectionError','down','the rule has no more retries','2027-01-02 11:47:53.000000','2027-01-02 11:47:53.000000',17592186386624);
CREATE TABLE kafka_retry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_version" VALUES('3');
CREATE INDEX kafka_retry_tasks_by_status ON kafka_retry_tasks (namespace, status, updated_at);
CREATE INDEX kafka_retry_tasks_by_key ON kafka_retry_tasks (namespace, "key");
COMMIT;
