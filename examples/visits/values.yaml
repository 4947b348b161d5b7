greeting: Hello
web:
  image: busybox:1.37
  replicas: 2
database:
  image: redis:8
