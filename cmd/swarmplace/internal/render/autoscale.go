package render

import "github.com/swarmplace/swarmplace/coordinator"

// Autoscale writes the plan, and what each service's load calls for.
func (o Output) Autoscale(result coordinator.AutoscaleResult) {
	if len(result.Scalings) == 0 {
		o.Line("No service has a swarmplace.scale label, so there is nothing to scale.")
		return
	}
	o.Plan(result.Result, false)
	o.Line("")
	for _, s := range result.Scalings {
		if s.From == s.To {
			o.Line("%s stays at %d: %s", s.Service, s.From, s.Reason)
		} else {
			o.Line("%s goes from %d to %d: %s", s.Service, s.From, s.To, s.Reason)
		}
	}
}

// AutoscaleJSON is [Output.Autoscale] as JSON, with the error that ended the scaling if there was one.
func (o Output) AutoscaleJSON(result coordinator.AutoscaleResult, failure error) error {
	type scalingJSON struct {
		Service   string `json:"service"`
		From      int    `json:"from"`
		Wanted    int    `json:"wanted"`
		To        int    `json:"to"`
		Reason    string `json:"reason"`
		Shortfall string `json:"shortfall,omitempty"`
	}
	document, scalings := planDocument(result.Result, failure), []scalingJSON{}
	for _, s := range result.Scalings {
		scalings = append(scalings, scalingJSON(s))
		for i := range document.Services {
			if service := &document.Services[i]; service.Name == s.Service && service.Reason == "" {
				service.Reason = s.Shortfall
			}
		}
	}
	return o.json(struct {
		planJSON
		Scalings []scalingJSON `json:"scalings"`
	}{document, scalings})
}
