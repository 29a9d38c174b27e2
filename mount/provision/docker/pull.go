package docker

import (
	"context"
	"fmt"
	"time"

	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
)

// progressEvery keeps a log of a long pull short.
const progressEvery = time.Second

// pull sends no credentials: the user's own docker pull fetches a private image.
func (p *Provider) pull(ctx context.Context, image string, progress func(string)) error {
	failed := func(err error) error {
		return fmt.Errorf("pull %s: %w; check the name, and run docker pull first if the image is private", image, err)
	}
	progress("pulling " + image)
	stream, err := p.engine.ImagePull(ctx, image, client.ImagePullOptions{})
	if err != nil {
		return failed(err)
	}
	defer stream.Close()

	layers := make(map[string]jsonstream.Progress)
	var reported time.Time
	for message, err := range stream.JSONMessages(ctx) {
		if err != nil {
			return failed(err)
		}
		// The status is 200 from the first byte, so a failure comes as a message.
		if message.Error != nil {
			return failed(message.Error)
		}
		switch layer := layers[message.ID]; {
		case message.Status == "Downloading" && message.Progress != nil:
			layers[message.ID] = *message.Progress
		case message.Status == "Download complete":
			layer.Current = layer.Total
			layers[message.ID] = layer
		default:
			continue
		}
		if time.Since(reported) >= progressEvery {
			var done, total int64
			for _, layer := range layers {
				done, total = done+layer.Current, total+max(layer.Total, layer.Current)
			}
			progress(fmt.Sprintf("pulling %s: %d of %d MB", image, done/1e6, total/1e6))
			reported = time.Now()
		}
	}
	progress("pulled " + image)
	return nil
}
