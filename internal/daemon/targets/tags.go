package targets

import (
	"context"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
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

// tagsOf returns the tags of each node, which are none for one that does not exist.
func tagsOf(ctx context.Context, id *session.Identity, nodes []string) (map[string]map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, namesTimeout)
	defer cancel()
	caller, err := id.CallerARN(ctx)
	if err != nil {
		return nil, err
	}
	resource, err := arn.Parse(caller)
	if err != nil {
		return nil, err
	}
	tags := map[string]map[string]string{}
	request := &tagging.GetResourcesInput{}
	for _, node := range nodes {
		resource.Region = id.Config().AWS.Region
		resource.Service = "ec2"
		resource.Resource = "instance/" + node
		if strings.HasPrefix(node, "mi-") {
			resource.Service, resource.Resource = "ssm", "managed-instance/"+node
		}
		tags[node] = map[string]string{}
		request.ResourceARNList = append(request.ResourceARNList, resource.String())
	}
	answer, err := tagging.NewFromConfig(id.Config().AWS).GetResources(ctx, request)
	if err != nil {
		return nil, err
	}
	for _, found := range answer.ResourceTagMappingList {
		node := path.Base(aws.ToString(found.ResourceARN))
		for _, tag := range found.Tags {
			if tags[node] != nil {
				tags[node][aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
		}
	}
	return tags, nil
}
