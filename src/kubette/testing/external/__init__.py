"""`kubette explore`: tests an operator in any language from outside, as a subprocess with a kubeconfig."""
