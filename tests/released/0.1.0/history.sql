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
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbba-7647-9f1f-b91bbca2216c','01a2d72a-cbbf-71d2-b825-336e6e81608a',1,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971','2027-01-02 16:10:35.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbbf-71d2-b825-336fd59bcc5f','01a2d72a-cbc0-7523-af5f-d4bfb9927ed1',1,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971','2027-01-02 16:10:35.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbc1-709b-ace8-688678a5710c','01a2d72a-cbc1-709b-ace8-6887bb94f649',1,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971','2027-01-02 16:10:35.000000',NULL,'caller',NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbba-7647-9f1f-b91bbca2216c','01a2d72a-cbc3-7669-864a-2eeabe4d076e',2,0,'succeeded','2027-01-02 16:10:35.000000',0.0,0.0,NULL,NULL,NULL,'vm:9971',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbbf-71d2-b825-336fd59bcc5f','01a2d72a-cbc4-7635-8cb1-731d56d15a4c',2,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971','2027-01-02 17:10:35.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbc1-709b-ace8-688678a5710c','01a2d72a-cbc4-7635-8cb1-731e86190949',2,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971','2027-01-02 17:10:35.000000',NULL,NULL,NULL,NULL);
INSERT INTO "kafka_retry_attempts" VALUES('released','01a2d72a-cbc2-7091-898d-55734f6efdb7','01a2d72a-cbc4-7635-8cb1-731ffc634d33',1,0,'failed','2027-01-02 16:10:35.000000',0.0,0.0,'ConnectionError','down','Traceback (most recent call last):
  File "billing.py", line 31, in charge
    
ConnectionError: down
','vm:9971',NULL,'the rule has no more retries',NULL,NULL,NULL);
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
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798906200,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798906200,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798906200,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',60,1798906200,'charge',2,'succeeded',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798905600,'charge',1,'failed',-1,6);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798905600,'charge',1,'failed',0,1);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798905600,'charge',2,'failed',0,2);
INSERT INTO "kafka_retry_stats" VALUES('released',3600,1798905600,'charge',2,'succeeded',0,1);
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
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d72a-cbba-7647-9f1f-b91bbca2216c','charge','1',NULL,'{"order":1,"amount":"9.90","token":"**********"}','succeeded',2,0,NULL,'ConnectionError','down',NULL,'2027-01-02 16:10:35.000000','2027-01-02 16:10:35.000000',4611686018427944678);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d72a-cbbf-71d2-b825-336fd59bcc5f','charge','2',NULL,'{"order":2,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 17:10:35.000000','ConnectionError','down',NULL,'2027-01-02 16:10:35.000000','2027-01-02 16:10:35.000000',554802);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d72a-cbc1-709b-ace8-688678a5710c','charge','3',NULL,'{"order":3,"amount":"9.90","token":"**********"}','waiting',2,0,'2027-01-02 17:10:35.000000','ConnectionError','down',NULL,'2027-01-02 16:10:35.000000','2027-01-02 16:10:35.000000',526903);
INSERT INTO "kafka_retry_tasks" VALUES('released','01a2d72a-cbc2-7091-898d-55734f6efdb7','charge','4',NULL,'{"order":4,"amount":"1","token":"**********"}','dead',1,0,NULL,'ConnectionError','down','the rule has no more retries','2027-01-02 16:10:35.000000','2027-01-02 16:10:35.000000',17592186322401);
CREATE TABLE kafka_retry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT kafka_retry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "kafka_retry_version" VALUES('3');
CREATE INDEX kafka_retry_tasks_by_status ON kafka_retry_tasks (namespace, status, updated_at);
CREATE INDEX kafka_retry_tasks_by_key ON kafka_retry_tasks (namespace, "key");
COMMIT;
