package sandboxclient

// PassIdleTime makes it seem long since the client was last used.
func (c *Client) PassIdleTime() { c.link.used.Add(-int64(idleAfter + 1)) }
