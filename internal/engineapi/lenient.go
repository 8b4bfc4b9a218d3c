package engineapi

import (
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errhttp"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
)

// Engines store addresses and ports as any text, and Docker's client refuses a whole answer for one that it cannot
// parse. Before 28.0.1, for one, an IPv6 gateway has a prefix length. The calls here read such an answer again.

var lenient = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(
	jsonv2.UnmarshalFunc(func(quoted []byte, address *netip.Addr) error {
		text, _, _ := strings.Cut(unquote(quoted), "/")
		*address, _ = netip.ParseAddr(text)
		return nil
	}),
	orZero[*netip.Prefix](), orZero[*network.Port](), orZero[*network.HardwareAddr](),
)))

func orZero[T encoding.TextUnmarshaler]() *jsonv2.Unmarshalers {
	return jsonv2.UnmarshalFunc(func(quoted []byte, value T) error {
		_ = value.UnmarshalText([]byte(unquote(quoted)))
		return nil
	})
}

func unquote(quoted []byte) string {
	text, _ := jsontext.AppendUnquote(nil, quoted) // null is no text
	return string(text)
}

// Unmarshal decodes a part of an answer. An address or a port that cannot be parsed is left at zero.
func Unmarshal[T any](document []byte, value *T) error {
	return jsonv2.Unmarshal(document, value, lenient)
}

// isUnparsed is true of an error that neither the engine nor the connection gave.
func isUnparsed(err error) bool {
	_, isTransport := errors.AsType[*url.Error](err)
	// An error of no class is given the status of an internal one.
	isRefusal := errhttp.ToHTTP(err) != http.StatusInternalServerError || errdefs.IsInternal(err)
	return err != nil && !isRefusal && !isTransport && !client.IsErrConnectionFailed(err)
}

// reread fills in value if the client has failed to parse the answer to a request, and returns that answer.
func reread[T any](ctx context.Context, c *Client, failure error, path string, query url.Values, value *T) (json.RawMessage, error) {
	body, err := c.Do(ctx, http.MethodGet, path+"?"+query.Encode(), nil, "")
	if err != nil {
		return nil, failure
	}
	defer body.Close()
	document, err := io.ReadAll(body)
	if *value = *new(T); err != nil || Unmarshal(document, value) != nil {
		return nil, failure
	}
	return document, nil
}

func queryOf(filters client.Filters, switches map[string]bool) url.Values {
	query := url.Values{}
	if len(filters) > 0 {
		encoded, _ := json.Marshal(filters) // it is plain data
		query.Set("filters", string(encoded))
	}
	for name, isOn := range switches {
		query.Set(name, strconv.FormatBool(isOn))
	}
	return query
}

// Info is lenient.
func (c *Client) Info(ctx context.Context, options client.InfoOptions) (client.SystemInfoResult, error) {
	result, err := c.APIClient.Info(ctx, options)
	if isUnparsed(err) {
		_, err = reread(ctx, c, err, "/info", nil, &result.Info)
	}
	return result, err
}

// NetworkList is lenient.
func (c *Client) NetworkList(ctx context.Context, options client.NetworkListOptions) (client.NetworkListResult, error) {
	result, err := throughElection(ctx, c, HasLostLeader, func() (client.NetworkListResult, error) { return c.APIClient.NetworkList(ctx, options) })
	if isUnparsed(err) {
		_, err = reread(ctx, c, err, "/networks", queryOf(options.Filters, nil), &result.Items)
	}
	return result, err
}

// NetworkInspect is lenient.
func (c *Client) NetworkInspect(ctx context.Context, id string, options client.NetworkInspectOptions) (client.NetworkInspectResult, error) {
	result, err := throughElection(ctx, c, HasLostLeader, func() (client.NetworkInspectResult, error) { return c.APIClient.NetworkInspect(ctx, id, options) })
	if isUnparsed(err) {
		query := queryOf(nil, map[string]bool{"verbose": options.Verbose})
		query.Set("scope", options.Scope)
		result.Raw, err = reread(ctx, c, err, "/networks/"+url.PathEscape(id), query, &result.Network)
	}
	return result, err
}

// ServiceList is lenient.
func (c *Client) ServiceList(ctx context.Context, options client.ServiceListOptions) (client.ServiceListResult, error) {
	result, err := throughElection(ctx, c, HasLostLeader, func() (client.ServiceListResult, error) { return c.APIClient.ServiceList(ctx, options) })
	if isUnparsed(err) {
		_, err = reread(ctx, c, err, "/services", queryOf(options.Filters, map[string]bool{"status": options.Status}), &result.Items)
	}
	return result, err
}

// ServiceInspect is lenient. Raw is as the engine sent it.
func (c *Client) ServiceInspect(ctx context.Context, id string, options client.ServiceInspectOptions) (client.ServiceInspectResult, error) {
	result, err := throughElection(ctx, c, HasLostLeader, func() (client.ServiceInspectResult, error) { return c.APIClient.ServiceInspect(ctx, id, options) })
	if isUnparsed(err) {
		query := queryOf(nil, map[string]bool{"insertDefaults": options.InsertDefaults})
		result.Raw, err = reread(ctx, c, err, "/services/"+url.PathEscape(id), query, &result.Service)
	}
	return result, err
}

// TaskList is lenient.
func (c *Client) TaskList(ctx context.Context, options client.TaskListOptions) (client.TaskListResult, error) {
	result, err := throughElection(ctx, c, HasLostLeader, func() (client.TaskListResult, error) { return c.APIClient.TaskList(ctx, options) })
	if isUnparsed(err) {
		_, err = reread(ctx, c, err, "/tasks", queryOf(options.Filters, nil), &result.Items)
	}
	return result, err
}

// ContainerList is lenient.
func (c *Client) ContainerList(ctx context.Context, options client.ContainerListOptions) (client.ContainerListResult, error) {
	result, err := c.APIClient.ContainerList(ctx, options)
	if isUnparsed(err) {
		query := queryOf(options.Filters, map[string]bool{"all": options.All, "size": options.Size})
		_, err = reread(ctx, c, err, "/containers/json", query, &result.Items)
	}
	return result, err
}

// ContainerInspect is lenient.
func (c *Client) ContainerInspect(ctx context.Context, id string, options client.ContainerInspectOptions) (client.ContainerInspectResult, error) {
	result, err := c.APIClient.ContainerInspect(ctx, id, options)
	if isUnparsed(err) {
		query := queryOf(nil, map[string]bool{"size": options.Size})
		result.Raw, err = reread(ctx, c, err, "/containers/"+url.PathEscape(id)+"/json", query, &result.Container)
	}
	return result, err
}
