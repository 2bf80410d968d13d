package bench;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.net.ConnectException;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.channels.FileChannel;
import java.time.Instant;
import java.util.List;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.scheduling.annotation.EnableScheduling;
import tools.jackson.databind.json.JsonMapper;

/** The benchmark's handler on Spring Kafka. It writes the file that stamps.py describes. */
@SpringBootApplication
@EnableScheduling
public class Contender {
    @Value("${load.tasks}") int tasks;
    @Value("${load.failures}") int failures;
    @Value("${load.one_in}") int oneIn;
    @Value("${load.sleep}") long sleepMillis;
    @Value("${load.real}") boolean real;
    private final DoubleBuffer stamps;
    private final JsonMapper json = new JsonMapper();

    record Line(String sku, int quantity, BigDecimal price) {}

    record Order(int id, String customer, String currency, List<Line> lines) {}

    Contender(@Value("${load.path}") String path) throws IOException {
        try (var file = new RandomAccessFile(path, "rw")) {
            var bytes = file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, file.length());
            stamps = bytes.order(ByteOrder.nativeOrder()).asDoubleBuffer();
        }
    }

    @KafkaListener(topics = "${load.topic}", groupId = "${load.topic}", concurrency = "${load.threads}")
    @RetryableTopic(
            attempts = "${load.attempts:6}",
            numPartitions = "${load.partitions}",
            backOff = @BackOff(delayString = "${load.delay}"))
    void work(String record) throws InterruptedException {
        if (real) {
            charge(json.readValue(record, Order.class));
        } else if (mustFail(Integer.parseInt(record.substring(0, record.indexOf(' '))))) {
            throw new IllegalStateException("down");
        }
        if (sleepMillis > 0) {
            Thread.sleep(sleepMillis);
        }
    }

    /** The other handlers have a topic of their own, so that the storm does not delay them. */
    @KafkaListener(topics = "${load.topic}-others", groupId = "${load.topic}-others", autoStartup = "${load.real}")
    void other(String record) {
        charge(json.readValue(record, Order.class));
    }

    private void charge(Order order) {
        if (mustFail(order.id())) {
            var refused = new ConnectException("Connection refused");
            var failed = new IOException("Failed to establish a new connection", refused);
            var exceeded = new IOException("Max retries exceeded with url: /orders/" + order.id() + "/charge", failed);
            throw new UncheckedIOException(exceeded.getMessage(), exceeded);
        }
    }

    private boolean mustFail(int item) {
        int at = 4 * item;
        int made = (int) stamps.get(at + 3);
        if (made < 3) {
            var now = Instant.now();
            stamps.put(at + made, now.getEpochSecond() + now.getNano() * 1e-9);
        }
        stamps.put(at + 3, made + 1);
        return made < failures && item < tasks && item % oneIn == 0;
    }

    public static void main(String[] arguments) {
        SpringApplication.run(Contender.class, arguments);
    }
}
