import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.LogAndContinueExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;

/** Kafka Streams, a share group and Kafka Connect, each failing on every record of one topic. */
public class Failing {
    public static void main(String[] arguments) throws Exception {
        String servers = arguments[0], topic = arguments[1];
        runStreams(servers, topic);
        joinShareGroup(servers, topic);
        ConnectStandalone.main(new String[] {"worker.properties", "connector.properties"});
    }

    static void runStreams(String servers, String topic) {
        var builder = new StreamsBuilder();
        builder.stream(topic, Consumed.with(Serdes.ByteArray(), Serdes.Long())).foreach((key, value) -> {});
        var settings = new Properties();
        settings.putAll(Map.of(
                "bootstrap.servers", servers,
                "application.id", topic + "-streams",
                "state.dir", "state",
                "commit.interval.ms", "100",
                "deserialization.exception.handler", LogAndContinueExceptionHandler.class,
                "errors.dead.letter.queue.topic.name", "dlq." + topic + ".streams"));
        new KafkaStreams(builder.build(), settings).start();
    }

    static void joinShareGroup(String servers, String topic) throws Exception {
        var group = topic + "-share";
        var changes = Map.of(
                        "share.auto.offset.reset", "earliest",
                        "errors.deadletterqueue.topic.name", "dlq." + topic + ".share")
                .entrySet().stream()
                .map(each -> new AlterConfigOp(new ConfigEntry(each.getKey(), each.getValue()), AlterConfigOp.OpType.SET))
                .toList();
        try (var admin = Admin.create(Map.of("bootstrap.servers", servers))) {
            admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, group), changes)).all().get();
        }
        Map<String, Object> settings =
                Map.of("bootstrap.servers", servers, "group.id", group, "share.acknowledgement.mode", "explicit");
        var consumer = new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        new Thread(() -> {
            while (true) {
                consumer.poll(Duration.ofMillis(200)).forEach(record -> consumer.acknowledge(record, AcknowledgeType.REJECT));
                consumer.commitSync();
            }
        }).start();
    }

    public static class Sink extends SinkConnector {
        public String version() { return "0"; }
        public void start(Map<String, String> settings) {}
        public void stop() {}
        public Class<? extends Task> taskClass() { return Ignoring.class; }
        public List<Map<String, String>> taskConfigs(int most) { return List.of(Map.of()); }
        public ConfigDef config() { return new ConfigDef(); }
    }

    public static class Ignoring extends SinkTask {
        public String version() { return "0"; }
        public void start(Map<String, String> settings) {}
        public void stop() {}
        public void put(Collection<SinkRecord> records) {}
    }
}
