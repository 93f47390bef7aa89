// A plain scheduler extender for hostfit to be timed against: net/http, encoding/json and a map
// behind a read lock. It is for timing only, and has no holds or relists.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
)

type extenderArgs struct {
	Pod       pod
	NodeNames []string
}

type filterResult struct {
	NodeNames   []string
	FailedNodes map[string]string
}

type hostPriority struct {
	Host  string
	Score int64
}

func (c *cache) filter(want *demand, names []string) any {
	result := filterResult{make([]string, 0, len(names)), map[string]string{}}
	c.RLock()
	defer c.RUnlock()
	for _, name := range names {
		if n := c.nodes[name]; n == nil {
			result.FailedNodes[name] = "Node not found on host"
		} else if reason := n.refusal(want); reason != "" {
			result.FailedNodes[name] = reason
		} else {
			result.NodeNames = append(result.NodeNames, name)
		}
	}
	return result
}

func (c *cache) prioritize(want *demand, names []string) any {
	result := make([]hostPriority, len(names))
	c.RLock()
	defer c.RUnlock()
	for i, name := range names {
		result[i].Host = name
		if n := c.nodes[name]; n != nil {
			result[i].Score = n.score(want)
		}
	}
	return result
}

func handle(verb func(*demand, []string) any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args extenderArgs
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(verb(args.Pod.demand(), args.NodeNames)); err != nil {
			log.Print(err)
		}
	}
}

func main() {
	listen := flag.String("listen", "", "address to serve on")
	server := flag.String("server", "", "URL of the host's API server")
	token := flag.String("token", "", "bearer token for it")
	ca := flag.String("ca", "", "file with its certificate authority")
	flag.Parse()

	c := &cache{nodes: map[string]*nodeState{}, pods: map[string]*demand{}}
	host := newClient(*server, *token, *ca)
	follow(host, "nodes", c.applyNode)
	follow(host, "pods", c.applyPod)

	http.HandleFunc("POST /filter", handle(c.filter))
	http.HandleFunc("POST /prioritize", handle(c.prioritize))
	http.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	log.Fatal(http.ListenAndServe(*listen, nil))
}
