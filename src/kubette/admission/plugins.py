"""Upstream's default plugins, in its order."""

from kubette.admission.certificates import CertificateApproval, CertificateSigning, CertificateSubjectRestriction
from kubette.admission.dynamic.plugins import MutatingWebhooks, ValidatingPolicies, ValidatingWebhooks
from kubette.admission.ingress_class import DefaultIngressClass
from kubette.admission.limit_ranges import LimitRanger
from kubette.admission.namespaces import NamespaceLifecycle
from kubette.admission.pod_security import PodSecurity
from kubette.admission.quotas import Quotas
from kubette.admission.scheduling import (
    DefaultTolerations,
    NewNodeTaint,
    OneDefaultPriority,
    PodPriority,
    RuntimeClasses,
)
from kubette.admission.service_accounts import ServiceAccounts
from kubette.admission.storage import ClaimResize, DefaultStorageClass, StorageProtection
from kubette.registry.admission import Plugin

PLUGINS: list[type[Plugin]] = [
    NamespaceLifecycle,
    LimitRanger,
    ServiceAccounts,
    NewNodeTaint,
    PodSecurity,
    PodPriority,
    OneDefaultPriority,
    DefaultTolerations,
    DefaultStorageClass,
    StorageProtection,
    ClaimResize,
    RuntimeClasses,
    CertificateApproval,
    CertificateSigning,
    CertificateSubjectRestriction,
    DefaultIngressClass,
    MutatingWebhooks,
    ValidatingPolicies,
    ValidatingWebhooks,
    Quotas,
]
