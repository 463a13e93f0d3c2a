package client

import (
	"context"
	"net/http"
	"strings"

	"github.com/katacron/katacron/proto"
)

// Advertisement says what a daemon told of its features.
type Advertisement string

// The kinds of advertisement.
const (
	// AdvertisementKnown lists only features that this client knows.
	AdvertisementKnown Advertisement = "known"
	// AdvertisementUnknown lists some that it does not: the daemon is newer.
	AdvertisementUnknown Advertisement = "unknown"
	// AdvertisementMissing is an answer without the header: the server is older, or a proxy drops it.
	AdvertisementMissing Advertisement = "missing"
	// AdvertisementFailed is no usable answer, which says nothing of the daemon's features.
	AdvertisementFailed Advertisement = "failed"
)

// Capabilities is a daemon's advertisement for a project. It grants nothing.
type Capabilities struct {
	proto.Capabilities
	Advertisement Advertisement  `json:"advertisement"`
	Unknown       proto.Features `json:"unknown_features,omitempty"`
}

// Capabilities reads the advertised features. It returns an error exactly when the advertisement failed.
func (p Project) Capabilities(ctx context.Context) (Capabilities, error) {
	c := Capabilities{Advertisement: AdvertisementFailed}
	res, err := p.client.open(ctx, request{method: http.MethodGet, path: p.path + "/cron/capabilities"})
	if err != nil {
		return c, err
	}
	defer res.Body.Close()
	if err := res.decode(ctx, &c.Capabilities); err != nil {
		return Capabilities{Advertisement: AdvertisementFailed}, err
	}
	header := res.Header.Values(proto.FeaturesHeader)
	c.EventFeatures = proto.ParseFeatures(strings.Join(header, ","))
	c.Unknown = c.EventFeatures.Without(proto.SupportedFeatures())
	switch {
	case len(header) == 0:
		c.Advertisement = AdvertisementMissing
	case len(c.Unknown) > 0:
		c.Advertisement = AdvertisementUnknown
	default:
		c.Advertisement = AdvertisementKnown
	}
	return c, nil
}
