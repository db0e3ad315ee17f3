# `make image` builds this, in a folder that scripts/make-image.sh has filled.
FROM scratch

COPY root/ /
# A new volume takes its owner from the folder that it is mounted on.
COPY --chown=65532:65532 volume/ /var/lib/

# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV PATH=/usr/local/bin
WORKDIR /var/lib/allot
EXPOSE 7400
ENTRYPOINT ["allot"]
CMD ["--help"]
