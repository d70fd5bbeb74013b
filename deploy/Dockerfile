# From the repository's root: docker build -f deploy/Dockerfile -t ssmd .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /ssmd ./cmd/ssmd && mkdir /state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /ssmd /ssmd
COPY --from=build --chown=65532:65532 /state /var/lib/ssmd
ENV SSMD_STATE_DIR=/var/lib/ssmd
USER 65532:65532
ENTRYPOINT ["/ssmd"]
CMD ["serve", "--config", "/etc/ssmd/config/ssmd.yaml"]
