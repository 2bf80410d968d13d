package bench;

import java.time.Duration;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer.HeaderNames;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationSupport;

/** All that speeds Spring up without risking a task: it still waits for each hop's write. */
@Configuration
@Profile("tuned")
class Tuning extends RetryTopicConfigurationSupport {
    @Override
    protected void configureCustomizers(CustomizersConfigurer configurer) {
        configurer
                .customizeErrorHandler(errors -> errors.setSeekAfterError(false))
                .customizeListenerContainer(container -> tune(container.getContainerProperties()))
                .customizeDeadLetterPublishingRecoverer(publisher -> {
                    publisher.excludeHeader(HeaderNames.HeadersToAdd.EX_STACKTRACE);
                    publisher.setVerifyPartition(false);
                });
    }

    private static void tune(ContainerProperties properties) {
        properties.setPollTimeoutWhilePaused(Duration.ofMillis(1));
        properties.setSyncCommits(false);
        properties.setAckMode(ContainerProperties.AckMode.BATCH);
    }
}
