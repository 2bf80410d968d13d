// Reports one failure to kafka-retry.
//
// Arguments: SCHEMA_FILE SERVERS INBOX_TOPIC ID HANDLER JSON ERROR_TYPE ERROR_MESSAGE KEY
package main

import (
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	args := os.Args[1:]
	codec := must(goavro.NewCodec(string(must(os.ReadFile(args[0])))))
	value := must(codec.SingleFromNative(nil, map[string]any{
		"task_id":       args[3],
		"handler":       args[4],
		"arguments":     args[5],
		"error_type":    args[6],
		"error_message": args[7],
		"key":           args[8],
	}))

	record := &kgo.Record{Topic: args[2], Value: value}
	// OpenTelemetry's kotel plugin adds this header by itself.
	if trace := os.Getenv("TRACEPARENT"); trace != "" {
		record.Headers = []kgo.RecordHeader{{Key: "traceparent", Value: []byte(trace)}}
	}

	// The client is idempotent and waits for all replicas by default.
	client := must(kgo.NewClient(kgo.SeedBrokers(strings.Split(args[1], ",")...)))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	must(client.ProduceSync(ctx, record).First()) // the task exists only once this returns
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
