apiVersion: example.com/v1
kind: Report
metadata: {name: sales}
spec: {paused: false}
