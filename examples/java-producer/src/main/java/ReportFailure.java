import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Reports one failure to kafka-retry.
 *
 * <p>Arguments: SCHEMA_FILE SERVERS INBOX_TOPIC ID HANDLER JSON ERROR_TYPE ERROR_MESSAGE KEY
 */
public class ReportFailure {
    public static void main(String[] args) throws Exception {
        Schema schema = new Schema.Parser().parse(new File(args[0]));
        GenericRecord failure = new GenericRecordBuilder(schema)
                .set("task_id", args[3])
                .set("handler", args[4])
                .set("arguments", args[5])
                .set("error_type", args[6])
                .set("error_message", args[7])
                .set("key", args[8])
                .build();

        var record = new ProducerRecord<byte[], byte[]>(args[2], encode(failure));
        // OpenTelemetry's Kafka instrumentation adds this header by itself.
        String trace = System.getenv("TRACEPARENT");
        if (trace != null) {
            record.headers().add("traceparent", trace.getBytes(UTF_8));
        }

        // The client is idempotent and waits for all replicas by default.
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", args[1]), bytes, bytes)) {
            producer.send(record).get(); // the task exists only once this returns
        }
    }

    /** In Avro's single-object encoding. */
    static byte[] encode(GenericRecord failure) throws IOException {
        var out = new ByteArrayOutputStream();
        new BinaryMessageEncoder<GenericRecord>(GenericData.get(), failure.getSchema()).encode(failure, out);
        return out.toByteArray();
    }
}
