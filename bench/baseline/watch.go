package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"net/http"
	"os"
)

// A client opens a path under /api/v1/ as a stream of JSON values.
type client func(path string) *json.Decoder

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newClient(server, token, caFile string) client {
	pem, err := os.ReadFile(caFile)
	must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return func(path string) *json.Decoder {
		request, err := http.NewRequest("GET", server+"/api/v1/"+path, nil)
		must(err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := transport.RoundTrip(request)
		must(err)
		if response.StatusCode != http.StatusOK {
			log.Fatalf("GET %s: %s", path, response.Status)
		}
		return json.NewDecoder(response.Body)
	}
}

// follow lists a resource and then applies its events in the background. It exits when a watch
// cannot be resumed, so that a run never times a stale cache.
func follow[T interface{ version() string }](open client, resource string, apply func(*T, bool)) {
	var list struct {
		object
		Items []T
	}
	must(open(resource).Decode(&list))
	for i := range list.Items {
		apply(&list.Items[i], false)
	}
	version := list.version()
	go func() {
		for {
			events := open(resource + "?watch=true&resourceVersion=" + version)
			for events.More() {
				var event struct {
					Type   string
					Object T
				}
				must(events.Decode(&event))
				if event.Type == "ERROR" {
					log.Fatalf("the watch of %s expired", resource)
				}
				apply(&event.Object, event.Type == "DELETED")
				version = event.Object.version()
			}
		}
	}()
}
