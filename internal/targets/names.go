package targets

import (
	"context"
	"path"

	"github.com/aws/aws-sdk-go-v2/aws"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	"github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi/types"

	"github.com/ssmd/ssmd/session"
)

// NameTags returns the Name tags of nodes by id, as far as the identity may
// read them (tag:GetResources). SSM can filter by tag, but does not show tags.
func NameTags(ctx context.Context, id *session.Identity) map[string]string {
	names := map[string]string{}
	client := tagging.NewFromConfig(id.Config().AWS, func(o *tagging.Options) { o.RetryMaxAttempts = 1 })
	pages := tagging.NewGetResourcesPaginator(client, &tagging.GetResourcesInput{
		ResourceTypeFilters: []string{"ec2:instance", "ssm:managed-instance"},
		TagFilters:          []types.TagFilter{{Key: new("Name")}}, ResourcesPerPage: aws.Int32(100),
	})
	for pages.HasMorePages() {
		pageCtx, cancel := context.WithTimeout(ctx, namesTimeout)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			break
		}
		for _, resource := range page.ResourceTagMappingList {
			for _, tag := range resource.Tags {
				if aws.ToString(tag.Key) == "Name" {
					names[path.Base(aws.ToString(resource.ResourceARN))] = aws.ToString(tag.Value)
				}
			}
		}
	}
	return names
}
